"""Detect a redundant latent dimension.

A dimension is redundant if it barely reduces the prediction error, or if it is a function of the
others and reduces both errors only slightly. The Lorenz system's third dimension is nearly a
function of the other two, but it is kept because it sharply reduces the reconstruction error.
"""

import numpy as np
import pandas as pd
import scipy.linalg
from numpy.typing import NDArray

# Latents closer than this to a quadric surface, in standard deviations, are dependent. Independent
# dimensions give about 0.45 if uniform, and 0.7 if normal.
MAX_QUADRIC_DISTANCE = 0.35
# Thresholds on the winner's error divided by the error of a frame with one dimension fewer.
SLIGHT_RATIO, NEGLIGIBLE_RATIO = 0.7, 0.9
ERROR_COLUMNS = ["reconstruction", "prediction"]


def has_redundant_dimension(
    latents: NDArray, frames: pd.DataFrame, winner_number: int, angle_count: int
) -> bool:
    """`latents` [S, D] are the winner's, and `frames` is its run's `frames.csv`."""
    smaller = frames[(frames["size"] == latents.shape[1] - 1) & (frames["age"] > 0)]
    if smaller.empty or not np.isfinite(latents).all():
        return False
    # The latest frame with D - 1 dimensions was graded on the same observations as the winner.
    reference = smaller.sort_values(["death", "score"], ascending=[True, False])[ERROR_COLUMNS]
    ratios = frames.set_index("frame")[ERROR_COLUMNS].loc[winner_number] / reference.iloc[-1]
    if ratios["prediction"] > NEGLIGIBLE_RATIO:
        return True
    # An angle is embedded as a circle, which is also a quadric, but its extra dimension has already
    # been subtracted.
    if angle_count or not (ratios > SLIGHT_RATIO).all():
        return False
    return compute_quadric_distance(latents) < MAX_QUADRIC_DISTANCE


def compute_quadric_distance(points: NDArray) -> float:
    """Return the RMS distance of whitened points [S, D] from the nearest quadric (Taubin, 1991)."""
    count, dim = points.shape
    centred = points - points.mean(0, dtype=float)
    whitened = np.linalg.svd(centred, full_matrices=False)[0] * count**0.5
    i, j = np.triu_indices(dim)
    monomials = np.hstack([whitened, whitened[:, i] * whitened[:, j]])
    identity = np.eye(dim)
    product_gradients = whitened[:, i, None] * identity[j] + whitened[:, j, None] * identity[i]
    gradients = np.hstack([np.broadcast_to(identity, (count, dim, dim)), product_gradients])
    gradient_moments = np.tensordot(gradients, gradients, ((0, 2), (0, 2))) / count
    return float(np.abs(scipy.linalg.eigvalsh(np.cov(monomials.T), gradient_moments)[0]) ** 0.5)
