"""From counts to values: smoothing, policies, intervals, and the tables of a result."""

from rlpe_offline.model.matrices import Matrices
from rlpe_offline.model.model import Model, fit
from rlpe_offline.model.reopening import read_model, read_result
from rlpe_offline.model.result import Result
from rlpe_offline.model.saving import strict_json

__all__ = [
    "Matrices",
    "Model",
    "Result",
    "fit",
    "read_model",
    "read_result",
    "strict_json",
]
