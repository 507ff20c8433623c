"""How file names and the keys in users' files become image ids."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from lookonce.store.errors import LookonceError, listing

_COCO_NAME = re.compile(r"(?:^|/)(?:COCO_[a-z]+20[0-9]{2}_)?([0-9]{12})(?:\.[a-z]+)?$", re.IGNORECASE)
_NUMBER = re.compile(r"[0-9]{1,18}")
# Ids made from names lie above every dataset's own ids, and below 2**53, so that any JSON reader keeps them exact.
FIRST_NAME_ID = 2**52


def id_of_name(name: str) -> int:
    """COCO's id for a 2014 or 2017 file name, and a stable hash for any other name."""
    if match := _COCO_NAME.search(name):
        return int(match[1])
    return FIRST_NAME_ID + int(hashlib.sha256(name.encode()).hexdigest()[:13], 16)


def digest_of(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


class ImageNames:
    """Finds the image that a key means: an id, a COCO file name, or a photo's name with or without folder and type."""

    def __init__(self, ids: Iterable[int], named: list[tuple[int, str, str]]) -> None:
        """`named` has the id, name and path of each image whose id was made from its name."""
        self._ids, self._named = set(ids), named

    def __contains__(self, image_id: int) -> bool:
        return image_id in self._ids

    def identify(self, key: str) -> int:
        """A key that the store does not know gets the id that its image would get."""
        own_id = int(key) if _NUMBER.fullmatch(key) else id_of_name(key)
        if own_id in self._ids:
            return own_id
        key = unicodedata.normalize("NFC", key).replace("\\", "/").removeprefix("./")
        if (coco_id := id_of_name(key)) < FIRST_NAME_ID:
            return coco_id
        # Windows and macOS ignore case, so their users' files may too.
        matches = self._by_short_name.get(key) or self._by_folded_name.get(key.casefold(), {})
        if len(matches) > 1:
            raise LookonceError(f"{key} could mean {listing(matches.values())}. Give the whole name.")
        return next(iter(matches), own_id)

    @cached_property
    def _by_folded_name(self) -> dict[str, dict[int, str]]:
        found: dict[str, dict[int, str]] = defaultdict(dict)
        for short, matches in self._by_short_name.items():
            found[short.casefold()] |= matches
        return found

    @cached_property
    def _by_short_name(self) -> dict[str, dict[int, str]]:
        found: dict[str, dict[int, str]] = defaultdict(dict)
        for image_id, name, path in self._named:
            whole, folders = unicodedata.normalize("NFC", name), unicodedata.normalize("NFC", path).split("/")
            bare = whole.rpartition(".")[0]
            # Any ending of its path, as users' own files have "photos/cat.jpg".
            endings = ("/".join(folders[start:]) for start in range(len(folders)))
            for short in {whole, whole.rpartition("/")[2], bare, bare.rpartition("/")[2], *endings} - {""}:
                found[short][image_id] = name
        return found
