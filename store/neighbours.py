"""The nearest rows of a matrix, for a whole dataset of queries at once."""

import numpy as np

# Up to this many rows are all compared. Past it, each query reads the nearest clusters, which hold about as many.
MOST_COMPARED = 10_000
_CLUSTERS_READ = 8
_QUERIES_AT_ONCE = 512


def nearest(
    rows: np.ndarray, owners: np.ndarray, queries: np.ndarray, askers: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the positions of the rows with the highest dot products, and those, best first.

    A row whose owner is the query's asker is passed over. Where too few are left, the products are minus infinity.
    """
    members, reads = _clusters(rows, queries)
    places = np.zeros((*reads.shape, count), np.int64)
    scores = np.full(places.shape, -np.inf, np.float32)
    for cluster, held in enumerate(members):
        matrix, kept, (asking, slots) = rows[held], min(count, len(held)), np.nonzero(reads == cluster)
        for start in range(0, len(asking) if kept else 0, _QUERIES_AT_ONCE):
            chunk, slot = asking[start : start + _QUERIES_AT_ONCE], slots[start : start + _QUERIES_AT_ONCE]
            products = queries[chunk] @ matrix.T
            products[askers[chunk, None] == owners[held]] = -np.inf
            best = np.argpartition(products, -kept)[:, -kept:]
            places[chunk, slot, :kept], scores[chunk, slot, :kept] = held[best], np.take_along_axis(products, best, 1)
    places, scores = places.reshape(len(queries), -1), scores.reshape(len(queries), -1)
    order = np.lexsort((places, -scores))[:, :count]
    return np.take_along_axis(places, order, 1), np.take_along_axis(scores, order, 1)


def _clusters(rows: np.ndarray, queries: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """The rows of each cluster, by spherical k-means on a sample, and the clusters that each query reads."""
    if len(rows) <= MOST_COMPARED:
        return [np.arange(len(rows))], np.zeros((len(queries), 1), np.int64)
    count = 1 + _CLUSTERS_READ * len(rows) // MOST_COMPARED
    sample = rows[np.random.default_rng(0).permutation(len(rows))[: 64 * count]]
    centres = sample[:count]
    for _ in range(8):
        sums = centres * 1e-3  # an empty cluster keeps its place
        np.add.at(sums, (sample @ centres.T).argmax(1), sample)
        centres = sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1e-9)
    homes = (rows @ centres.T).argmax(1)
    reads = np.argpartition(queries @ centres.T, -_CLUSTERS_READ)[:, -_CLUSTERS_READ:]
    return [np.flatnonzero(homes == cluster) for cluster in range(count)], reads
