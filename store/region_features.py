"""Region features: for each box, the detector's feature and then six numbers of geometry."""

import numpy as np


def with_geometry(features: np.ndarray, boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Adds x1, y1, x2, y2, width and height, each as a share of the image's side."""
    shares = boxes / np.tile(size, 2)
    return np.hstack([features, shares, shares[:, 2:] - shares[:, :2]], dtype=np.float32)
