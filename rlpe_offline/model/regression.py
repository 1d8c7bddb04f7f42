"""A linear model whose blocks of coefficients are each shrunk as much as the data ask:

    y ~ N(Fθ, τ² + noise)        θ ~ N(0, α_b) in block b

Block 0 is the intercept, which is not shrunk.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rlpe_offline.model.empirical import Codes, Floats, Matrix, totals

_ROUNDS, _FURTHER_ROUNDS = 6, 3
_DENSE_ROWS = 4096
_TINY = 1e-8  # of the variance of y: the least α and τ², which keeps the precision invertible


@dataclass(frozen=True, eq=False)
class Variances:
    """The variances that fit the data, and how well."""

    residual: float  # τ²
    penalty: Floats  # 1 / α for each column
    log_evidence: float  # up to a constant, which all models of the same y share


def fit_variances(
    F: Floats, block: Codes, y: Floats, noise: Floats, least_residual: float, start: Variances | None = None
) -> Variances:
    """Raise the evidence by a few rounds of MacKay's updates, or fewer from the `start` of an earlier fit:

    W = 1 / (τ² + noise)      C = FᵀWF + diag(1/α)      θ = C⁻¹FᵀWy      k = τ²W
    α_b = |θ_b|² / Σ_b (1 − C⁻¹_ii / α_b)               τ² = Σ k² (y − Fθ)² / Σ k (1 − W fᵀC⁻¹f)
    """
    y, spread, blocks = y - y.mean(), float(y.var()), int(block[-1]) + 1
    residual, penalty = max(spread / 4, least_residual), (block > 0) * blocks / spread
    if start:
        residual, penalty = start.residual, start.penalty
    for rounds_left in range(_FURTHER_ROUNDS if start else _ROUNDS, -1, -1):
        W = 1 / (residual + noise)
        C, b = np.diag(penalty) + _gram(F, W), F.T @ (W * y)
        if not rounds_left:
            break
        covariance = np.linalg.inv(C)
        theta, k = covariance @ b, residual * W
        freedom = totals(block, 1 - covariance.diagonal() * penalty, blocks).clip(_TINY)
        penalty = (block > 0) / (totals(block, theta**2, blocks) / freedom).clip(_TINY * spread)[block]
        leverage = np.vdot(covariance, _gram(F, k * W))  # Σ k W fᵀC⁻¹f
        residual = float(k**2 @ (y - F @ theta) ** 2 / max(k.sum() - leverage, _TINY))
        residual = max(residual, least_residual, _TINY * spread)
    occam = np.log(W).sum() + np.log(penalty[1:]).sum() - np.linalg.slogdet(C).logabsdet
    return Variances(residual, penalty, float(occam - W @ y**2 + b @ np.linalg.solve(C, b)) / 2)


def precision(F: Matrix, W: Floats, penalty: Floats) -> Floats:
    """FᵀWF + diag(penalty). Rows are made dense a few at a time, which is quicker than a sparse product."""
    C = np.diag(penalty)
    for first in range(0, len(W), _DENSE_ROWS):
        rows = slice(first, first + _DENSE_ROWS)
        C += _gram(F[rows].toarray(), W[rows])
    return C


def _gram(F: Floats, W: Floats) -> Floats:
    scaled = F * np.sqrt(W[:, None])
    return scaled.T @ scaled
