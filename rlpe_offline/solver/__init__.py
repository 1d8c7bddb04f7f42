"""Sparse solves of x = b + T x, each with a proven bound on its error."""

from rlpe_offline.solver.series import Series
from rlpe_offline.solver.system import Solution, System

__all__ = ["Series", "Solution", "System"]
