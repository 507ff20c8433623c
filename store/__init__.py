"""The cache and the files that go into it. Nothing here imports torch."""

from typing import TYPE_CHECKING

from lookonce.store.lazy import lazy_names

if TYPE_CHECKING:
    from lookonce.store.downloading import download as download
    from lookonce.store.errors import LookonceError as LookonceError
    from lookonce.store.exporting import export as export
    from lookonce.store.importing import import_features as import_features
    from lookonce.store.reading import Store as Store
    from lookonce.store.searching import search as search
    from lookonce.store.summary import status as status
    from lookonce.store.upkeep import remove as remove
    from lookonce.store.upkeep import verify as verify
else:
    __all__, __getattr__, __dir__ = lazy_names(
        __name__,
        download="downloading",
        LookonceError="errors",
        export="exporting",
        import_features="importing",
        Store="reading",
        search="searching",
        status="summary",
        remove="upkeep",
        verify="upkeep",
    )
