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
    places, scores = np.zeros((len(queries), count), np.int64), np.full((len(queries), count), -np.inf, np.float32)
    for cluster, held in enumerate(members):
        matrix, kept, asking = rows[held], min(count, len(held)), np.nonzero(reads == cluster)[0]
        for start in range(0, len(asking) if kept else 0, _QUERIES_AT_ONCE):
            chunk = asking[start : start + _QUERIES_AT_ONCE]
            products = queries[chunk] @ matrix.T
            products[askers[chunk, None] == owners[held]] = -np.inf
            best = np.argpartition(products, -kept)[:, -kept:]
            rivals = np.hstack([places[chunk], held[best]])
            marks = np.hstack([scores[chunk], np.take_along_axis(products, best, 1)])
            order = np.lexsort((rivals, -marks))[:, :count]
            places[chunk], scores[chunk] = np.take_along_axis(rivals, order, 1), np.take_along_axis(marks, order, 1)
    return places, scores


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
    nearness = np.where(np.bincount(homes, minlength=count), queries @ centres.T, -np.inf)  # none reads an empty one
    reads = np.argpartition(nearness, -_CLUSTERS_READ)[:, -_CLUSTERS_READ:]
    members = (np.flatnonzero(homes == cluster) for cluster in range(count))
    # Only rows that are all but equal crowd a cluster so. Some of them do as well, and keep the time linear.
    return [held[:: 1 + len(held) // MOST_COMPARED] for held in members], reads
