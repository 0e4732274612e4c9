"""Distances between two sets of features (N, D). The arrays may be memory-mapped; they are read in blocks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

_BLOCK = 2048


class Moments(NamedTuple):
    mean: Tensor
    covariance: Tensor


def moments(features: np.ndarray) -> Moments:
    """The mean, and the covariance with divisor N - 1, in float64."""
    mean = torch.stack([block.double().sum(0) for block in _blocks(features)]).sum(0) / len(features)
    covariance = torch.zeros(len(mean), len(mean), dtype=torch.float64)
    for block in _blocks(features):
        centred = block - mean
        covariance.addmm_(centred.T, centred)
    return Moments(mean, covariance / (len(features) - 1))


def frechet_distance(a: Moments, b: Moments) -> float:
    """|m_a - m_b|^2 + tr(C_a + C_b - 2 (C_a C_b)^(1/2)). Reference: Heusel et al., 2017.

    With C_a = R R^T, the symmetric R^T C_b R has the product's eigenvalues, so they stay real.
    """
    values, vectors = torch.linalg.eigh(a.covariance)
    root = vectors * values.clamp(min=0).sqrt()
    shared = torch.linalg.eigvalsh(root.T @ b.covariance @ root).clamp(min=0).sqrt().sum()
    return float((a.mean - b.mean).square().sum() + a.covariance.trace() + b.covariance.trace() - 2 * shared)


def kernel_distance(samples: np.ndarray, reference: np.ndarray) -> float:
    """KID as torch-fidelity computes it: a cubic-kernel MMD, averaged over 100 subsets of up to 1,000."""
    from torch_fidelity.metric_kid import KEY_METRIC_KID_MEAN, kid_features_to_metric

    subset = min(1000, len(samples), len(reference))
    tensors = torch.from_numpy(samples), torch.from_numpy(reference)
    return kid_features_to_metric(*tensors, kid_subset_size=subset, verbose=False)[KEY_METRIC_KID_MEAN]


def share_covered(queries: np.ndarray, by: np.ndarray, neighbours: int = 3) -> float:
    """The share of `queries` within some ball that reaches from a row of `by` to its third-nearest row.

    Samples covered by real images are precision; the reverse is recall. Reference: Kynkaanniemi et al., 2019.
    """
    covered = torch.zeros(len(queries), dtype=torch.bool)
    for centres in _blocks(by):
        nearest = torch.empty(len(centres), 0)
        for others in _blocks(by):  # Each centre is its own nearest row, hence the one more.
            nearest = torch.cat([nearest, torch.cdist(centres, others)], 1)
            nearest = nearest.topk(min(neighbours + 1, nearest.shape[1]), largest=False).values
        covered |= torch.cat(
            [(torch.cdist(block, centres) <= nearest[:, -1]).any(1) for block in _blocks(queries)]
        )
    return float(covered.double().mean())


def share_recognised(queries: np.ndarray, asked: np.ndarray, known: np.ndarray, labels: np.ndarray) -> float:
    """The share of `queries` nearest in angle to the mean of the class `asked`, among the `known` rows.

    Label -1 means no class, and such rows do not count.
    """
    sums = torch.zeros(max(labels.max(), asked.max()) + 2, known.shape[1])
    for block, owners in zip(_blocks(known), _blocks(labels), strict=True):
        sums.index_add_(0, owners + 1, normalize(block))
    classes = torch.from_numpy(np.unique(labels[labels >= 0]))
    centres = normalize(sums[classes + 1])
    answers = torch.cat([classes[(block @ centres.T).argmax(1)] for block in _blocks(queries)]).numpy()
    return float((answers == asked)[asked >= 0].mean())


def _blocks(features: np.ndarray) -> Iterator[Tensor]:
    return (torch.tensor(features[start : start + _BLOCK]) for start in range(0, len(features), _BLOCK))
