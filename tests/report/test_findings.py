import polars as pl

import rlpe_offline as rlpe
from rlpe_offline.report.web.findings import doubts


def test_a_doubt_about_endings_comes_before_thin_coverage():
    row = pl.int_range(200)
    result = rlpe.evaluate(pl.select(episode=row // 5, state=row % 47, reward=row % 3))
    first, second, *_ = doubts(result, None)
    assert (first.kind, second.kind) == ("endings", "coverage")
    assert "40 episodes end after exactly 5 steps" in first
