"""What each state is worth under the policy that was followed, and how far to trust it."""

from rlpe_offline.errors import DataError, RlpeError, SolverError, UsageError

__all__ = ["DataError", "RlpeError", "SolverError", "UsageError"]
