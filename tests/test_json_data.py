import json
from datetime import date
from pathlib import PurePosixPath

import numpy as np
import polars as pl

from rlpe_offline.json_data import strict_json


def test_any_value_becomes_strict_json():
    data = {
        "numbers": (1, 2.5, np.int64(3), np.float32(0.5), np.bool_(True), None),
        "unbounded": [float("inf"), -np.inf, np.float32("nan")],
        "arrays": [np.array([[1, 2]]), pl.Series(["a"])],
        "text": [PurePosixPath("a/b"), date(2024, 1, 2), {"key": "word"}],
    }
    assert json.loads(strict_json(data)) == {
        "numbers": [1, 2.5, 3, 0.5, True, None],
        "unbounded": ["inf", "-inf", "nan"],
        "arrays": [[[1, 2]], ["a"]],
        "text": ["a/b", "2024-01-02", {"key": "word"}],
    }
