import polars as pl

import rlpe_offline as rlpe
from rlpe_offline.report.web.findings import doubts


def test_few_episodes_weigh_more_than_thin_states_and_those_more_than_cuts():
    row = pl.int_range(100)
    log = pl.select(episode=row // 5, state=row % 47, reward=row % 3)
    first, second, third, *_ = doubts(rlpe.evaluate(log, step_limit=5, gamma=0.9), None)
    assert first.startswith("The log holds only 20 episodes")
    assert second.startswith("100% of the expected discounted steps are taken in states with under 30 steps")
    assert third.startswith("100% of the episodes were cut short")
