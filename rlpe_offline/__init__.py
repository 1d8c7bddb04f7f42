"""What each state is worth under the policy that a log followed, and how far to trust that."""

from rlpe_offline.errors import DataError, RlpeError, SolverError, UsageError

__all__ = ["DataError", "RlpeError", "SolverError", "UsageError"]
