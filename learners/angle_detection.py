"""Count the angles that a frame encodes in two latent dimensions, as a ring in some plane."""

import numpy as np
import torch

from frame_ecology.types import Array

# Above this latent dimension, `RESTART_COUNT` random restarts rarely find a ring.
MAX_LATENT_DIM = 12
RESTART_COUNT, ITERATION_COUNT, SAMPLE_COUNT = 24, 150, 500
# The maximum ratio of a ring's radial error to its standard deviation along its minor axis.
MAX_RELATIVE_THICKNESS = 0.13
SECTOR_COUNT = 18
# The fractions of all points that a sector and an arc must exceed to count as occupied.
MIN_SECTOR_FRACTION, MIN_ARC_FRACTION = 1 / 300, 0.05


def count_angles(latents: Array, observations: Array, follows: Array) -> int:
    """Count the rings that the trajectory traverses in both directions, unlike an oscillation.

    `observations` [S, O] are the decoded `latents` [S, D]. `follows` [S] is whether each row is one
    step after the previous row.
    """
    latent_dim = latents.shape[1]
    if (
        not 3 <= latent_dim <= MAX_LATENT_DIM
        or not np.isfinite(latents).all()
        or len(latents) < 100
    ):
        return 0
    harmonics, angle_count = np.empty((len(latents), 0)), 0
    # The sensors or the encoder can distort a ring, so both spaces are searched. The encoder can
    # also bend a line into an arc, so a ring of latents must be complete.
    for points, min_coverage in (observations, 1 / 3), (latents, 1):
        for ring in _find_rings(_whiten_points(points, latent_dim + 2)):
            angles = np.arctan2(ring[:, 1], ring[:, 0])
            rotations = np.sin(np.diff(angles))[follows[1:]]
            is_bidirectional = min(np.mean(rotations > 0), np.mean(rotations < 0)) > 0.1
            fractions = np.histogram(angles, SECTOR_COUNT, (-np.pi, np.pi))[0] / len(angles)
            coverage = np.mean(fractions > MIN_SECTOR_FRACTION)
            is_arc = _count_arcs(fractions) == 1 and coverage >= min_coverage
            # If the angle is encoded in one latent dimension, the latents explain only one of the
            # ring's two axes linearly.
            takes_two_dims = _compute_explained_variance(latents, ring) > 0.6
            is_new = _compute_explained_variance(harmonics, ring) < 0.7
            if is_bidirectional and is_arc and takes_two_dims and is_new:
                multiples = np.outer(angles, [1, 2, 3])
                harmonics = np.hstack([harmonics, np.cos(multiples), np.sin(multiples)])
                angle_count += 1
    return min(angle_count, latent_dim // 2)


def _count_arcs(fractions: Array) -> int:
    """Count the runs of occupied sectors. Binary variables give several, and an angle gives one."""
    fractions = np.roll(fractions, -fractions.argmin())
    is_occupied = fractions > MIN_SECTOR_FRACTION
    arc_fractions = np.bincount(np.cumsum(~is_occupied), fractions * is_occupied)
    return int(np.count_nonzero(arc_fractions > MIN_ARC_FRACTION))


def _find_rings(points: Array) -> list[Array]:
    """Return the affine projections [S, 2] of whitened points that lie close to the unit circle.

    Every start converges to a complete ring in preference to a short arc, so each pass starts
    orthogonal to the best planes of the earlier passes.
    """
    rng, dim = np.random.default_rng(0), points.shape[1]
    points = np.pad(points, [(0, 0), (0, 1)], constant_values=1)
    rings, used_axes = [], np.empty((0, dim))
    sample = points[rng.permutation(len(points))[:SAMPLE_COUNT]]
    while len(used_axes) + 2 <= dim:
        starts = rng.normal(size=(RESTART_COUNT, 2, dim + 1)) / (dim + 1) ** 0.5
        starts[..., :-1] -= starts[..., :-1] @ np.linalg.pinv(used_axes) @ used_axes
        if not (projections := _fit_ring_projections(sample, starts)):
            break
        rings += [points @ projection.T for projection in projections]
        used_axes = np.vstack([used_axes, projections[0][:, :-1]])
    return rings


@torch.enable_grad()
def _fit_ring_projections(points: Array, starts: Array) -> list[Array]:
    """Minimise the relative thickness from each start, and return the thin fits [2, D + 1].

    They are sorted by relative thickness.
    """
    sample = torch.tensor(points, dtype=torch.float32)
    projections = torch.tensor(starts, dtype=torch.float32, requires_grad=True)
    momentum = torch.zeros_like(projections)
    for learning_rate in np.geomspace(0.15, 0.005, ITERATION_COUNT):
        radii = torch.hypot(*(projections @ sample.T).unbind(1))
        thickness = (radii - 1).square().mean(1).sqrt()
        covariance = projections[..., :-1] @ projections[..., :-1].mT
        # Determinant / trace is within a factor of 2 of the smaller eigenvalue.
        minor_variance = covariance.det() / (covariance[:, 0, 0] + covariance[:, 1, 1])
        log_ratio = thickness.log() - (2 * minor_variance).log() / 2
        (gradient,) = torch.autograd.grad(log_ratio.sum(), projections)
        momentum = 0.8 * momentum + 0.4 * gradient / gradient.norm(dim=(1, 2), keepdim=True)
        projections.data -= learning_rate * momentum
    ratios, fits = log_ratio.detach().exp().numpy(), projections.detach().numpy()
    return [fits[index] for index in ratios.argsort() if ratios[index] < MAX_RELATIVE_THICKNESS]


def _whiten_points(points: Array, max_dim: int) -> Array:
    vectors, singular_values, _ = np.linalg.svd(points - points.mean(0), full_matrices=False)
    return vectors[:, singular_values > 0.03 * singular_values[0]][:, :max_dim] * len(points) ** 0.5


def _compute_explained_variance(features: Array, ring: Array) -> float:
    """Return the R² of a linear regression on `features`, along the ring's worst axis."""
    features, targets = features - features.mean(0), _whiten_points(ring, 2)
    fitted = features @ np.linalg.lstsq(features, targets)[0]
    return float(np.linalg.eigvalsh(fitted.T @ fitted / len(ring))[0])
