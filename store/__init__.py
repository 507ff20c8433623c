"""The cache and the files that go into it. Nothing here imports torch."""

from lookonce.store.errors import LookonceError
from lookonce.store.exporting import export
from lookonce.store.importing import import_features
from lookonce.store.reading import Store
from lookonce.store.summary import status

__all__ = ["LookonceError", "Store", "export", "import_features", "status"]
