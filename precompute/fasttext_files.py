"""Looking words up in fastText's .bin and .vec files, and training a small model."""

import errno
import os
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from lookonce.store.errors import LookonceError
from lookonce.store.text_files import read_lines

_BIN_HEADER = struct.Struct("<14id3i")
_BIN_MAGIC = 793712314
# fastText fills a tenth of its matrix with each thread, and with fewer than 11 leaves the rest uninitialised.
_TRAINING_THREADS = 11
TRAINING_SETTINGS = {"model": "skipgram", "dim": 64, "bucket": 50_000, "minCount": 1, "t": 1e-3}
_TRAINING_WORDS = 1_000_000  # a small corpus is repeated to about this many words
# Repeating a corpus under this size only draws all vectors one way. Left near their start, they tell spellings apart.
_LEAST_WORDS = 4000


def is_text(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".vec", ".txt"))


def check_file(path: Path) -> None:
    """Cheap, so that a bad file is refused before hours of other work. fastText itself hangs on a cut .bin."""
    if is_text(path):
        _read_vec(path, [])
        return
    with path.open("rb") as file:
        header = _BIN_HEADER.unpack(file.read(_BIN_HEADER.size).ljust(_BIN_HEADER.size, b"\0"))
    magic, dimensions, buckets, words = header[0], header[2], header[10], header[16]
    if magic != _BIN_MAGIC:
        raise LookonceError(f"{path} is not a fastText model. Give a .bin or a .vec file.")
    if path.stat().st_size < 4 * dimensions * (words + buckets):
        raise LookonceError(f"{path} is cut short, or quantised. Fetch the whole .bin file.")


def look_up(path: Path, words: Sequence[str]) -> np.ndarray:
    """One row per word. A word that a .vec lacks gets zeros; a .bin builds it from its character n-grams."""
    if is_text(path):
        return _read_vec(path, words)
    import fasttext

    model = fasttext.load_model(str(path))
    return np.stack([model.get_word_vector(word) for word in words])


def _read_vec(path: Path, words: Sequence[str]) -> np.ndarray:
    """Parses only the wanted lines. The header's word count is not trusted: users cut these files short."""
    wanted, matrix = {word: row for row, word in enumerate(words)}, None
    for number, line in enumerate(read_lines(path), 1):
        word, _, numbers = line.partition(" ")
        is_header = number == 1 and word.isdigit() and numbers.strip().isdigit()
        if is_header or line.isspace() or (matrix is not None and word not in wanted):
            continue
        try:
            vector = np.array(numbers.split(), np.float32)
        except ValueError:
            vector = np.empty(0, np.float32)
        if matrix is None:
            matrix = np.zeros((len(words), len(vector)), np.float32)
        if not 0 < len(vector) == matrix.shape[1] or not np.isfinite(vector).all():
            raise LookonceError(f"{path}, line {number} is not a word and its whole vector. Fetch the file again.")
        if word in wanted:
            matrix[wanted.pop(word)] = vector
        if not wanted:
            break
    if matrix is None:
        raise LookonceError(f"{path} holds no vectors. Fetch the file again.")
    return matrix


def train_model(sentences: Iterable[str], out: Path) -> None:
    import fasttext

    corpus, words = out.with_suffix(".txt"), 0
    with corpus.open("w", encoding="utf-8") as file:
        for sentence in sentences:
            file.write(sentence + "\n")
            words += sentence.count(" ") + 1
    epochs = min(max(_TRAINING_WORDS // words, 2), 50) if words >= _LEAST_WORDS else 1
    model = fasttext.train_unsupervised(
        str(corpus), **TRAINING_SETTINGS, epoch=epochs, thread=_TRAINING_THREADS, verbose=0
    )
    model.save_model(str(out))
    corpus.unlink()
    # fastText does not notice a full disk. Its file ends with the output matrix.
    ending = model.get_output_matrix().tobytes()
    if not out.read_bytes().endswith(ending):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(out.parent))
