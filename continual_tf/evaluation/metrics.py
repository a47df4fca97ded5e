"""Measures of generated images and of latent codes, on NumPy arrays."""

import numpy as np
from scipy import linalg, special, stats
from sklearn.metrics import pairwise


def inception_score(probabilities: np.ndarray, splits: int = 10) -> float:
    """exp E KL(p(y|x) ‖ p(y)), averaged over `splits` parts (Salimans et al., 2016)."""
    parts = np.array_split(probabilities.astype(np.float64), min(splits, len(probabilities)))
    return float(np.mean([np.exp(special.rel_entr(part, part.mean(0)).sum(1).mean()) for part in parts]))


def frechet_distance(real: np.ndarray, fake: np.ndarray) -> float:
    """‖μ₁ − μ₂‖² + tr(Σ₁ + Σ₂ − 2 (Σ₁Σ₂)^½) of two sets of features (Heusel et al., 2017)."""
    a, b = ((x - x.mean(0, dtype=np.float64)) / np.sqrt(len(x) - 1) for x in (real, fake))
    # With Σ = RᵀR, the trace of the root is the sum of the singular values of R₁R₂ᵀ, whatever the ranks.
    first, second = (x if len(x) <= x.shape[1] else linalg.qr(x, mode="economic")[1] for x in (a, b))
    root = linalg.svdvals(first @ second.T).sum()
    return float(np.square(real.mean(0) - fake.mean(0)).sum() + np.square(a).sum() + np.square(b).sum() - 2 * root)


def kernel_distance(real: np.ndarray, fake: np.ndarray) -> float:
    """The squared MMD under the kernel (x·y / d + 1)³, over all pairs (Bińkowski et al., 2018).

    Unlike the Fréchet distance, it is 0 on average for two samples of one distribution, however small they are.
    """

    def mean_kernel(a: np.ndarray, b: np.ndarray | None = None) -> float:
        values = pairwise.polynomial_kernel(a.astype(np.float64), b)
        return float(values.mean() if b is not None else (values.sum() - values.trace()) / (values.size - len(a)))

    return mean_kernel(real) + mean_kernel(fake) - 2 * mean_kernel(real, fake)


def precision_recall(real: np.ndarray, fake: np.ndarray, k: int = 3) -> tuple[float, float]:
    """The share of each set that lies in a k-nearest-neighbour ball of the other (Kynkäänniemi et al., 2019)."""

    def covered(points: np.ndarray, by: np.ndarray) -> float:
        radii = np.sort(pairwise.euclidean_distances(by), axis=1)[:, min(k, len(by) - 1)]
        return float((pairwise.euclidean_distances(points, by) <= radii).any(1).mean())

    return covered(fake, real), covered(real, fake)


def mutual_information_gap(codes: np.ndarray, factors: np.ndarray, bins: int = 20) -> float:
    """How much more the best latent says of each factor than the second best does (Chen et al., 2018).

    As a share of the factor's entropy, averaged over factors. Both are cut into `bins` of equal width.
    """

    def gap(factor: np.ndarray) -> float:
        tables = [np.histogram2d(factor, code, bins)[0] / len(factor) for code in codes.T]
        information = sorted(special.rel_entr(p, p.sum(1, keepdims=True) * p.sum(0)).sum() for p in tables)
        return float((information[-1] - (information[-2:-1] or [0])[0]) / stats.entropy(tables[0].sum(1)))

    return float(np.mean([gap(factor) for factor in factors.T]))
