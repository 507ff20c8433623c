"""The cache and the files that go into it. Nothing here imports torch."""

from lookonce.store.downloading import download
from lookonce.store.errors import LookonceError
from lookonce.store.exporting import export
from lookonce.store.importing import import_features
from lookonce.store.reading import Store
from lookonce.store.searching import search
from lookonce.store.summary import status
from lookonce.store.upkeep import remove, verify

__all__ = ["LookonceError", "Store", "download", "export", "import_features", "remove", "search", "status", "verify"]
