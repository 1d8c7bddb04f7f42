"""Values that count the episodes that are still waiting."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rlpe_offline as rlpe
from timed_logs import LOANS, events, loans


def spells(waits, outcomes, **more):
    columns = {"state": "s", "next_state": outcomes, "wait": waits, **more}
    return pl.DataFrame(columns, schema_overrides={"next_state": pl.String}).with_row_index("episode")


SPELLS = {"terminal": ["won", "lost"], "finished": False, "duration": "wait"}


def test_the_chances_are_aalen_and_johansens():
    rng = np.random.default_rng(1)
    won = rng.random(600) < 0.5
    wait, watched = np.where(won, rng.integers(4, 9, 600), rng.integers(1, 7, 600)), rng.integers(1, 12, 600)
    seen, ended = np.minimum(wait, watched), wait <= watched
    surviving, chance, days = 1.0, 0.0, 0.0
    for day in range(1, 9):
        at_risk, ends = (seen >= day).sum(), ended & (seen == day)
        chance, days = chance + surviving * (ends & won).sum() / at_risk, days + surviving
        surviving *= 1 - ends.sum() / at_risk
    log = spells(seen, [("won" if w else "lost") if e else None for w, e in zip(won, ended, strict=True)])
    # The tail is the last two days here, where a constant hazard nearly agrees.
    assert rlpe.evaluate(log, **SPELLS, reward_for={"won": 1}).start_value == pytest.approx(chance, abs=1e-9)
    assert rlpe.evaluate(log, **SPELLS, elapsed_reward="raw").start_value == pytest.approx(days, rel=0.01)


def test_a_study_that_ends_early_goes_on_at_its_last_hazard():
    wait = np.random.default_rng(2).geometric(0.1, 20_000)
    log = spells(wait.clip(max=5), ["lost" if days <= 5 else None for days in wait])
    result = rlpe.evaluate(log, **SPELLS, elapsed_reward="raw")
    assert result.start_value == pytest.approx(10, rel=0.05)
    assert result.start_low < 10 < result.start_high


def test_each_action_has_its_own_waits():
    rng = np.random.default_rng(3)
    treated = rng.random(8000) < 0.5
    wait = rng.exponential(np.where(treated, 10, 2))
    outcomes = ["lost" if years < 4 else None for years in wait]
    log = spells(wait.clip(max=4), outcomes, action=np.where(treated, "drug", "none"))
    model = rlpe.fit(log, **SPELLS, elapsed_reward="raw")
    assert model.solve(policy={"s": "drug"}).start_value == pytest.approx(10, rel=0.15)
    assert model.solve(policy={"s": "none"}).start_value == pytest.approx(2, rel=0.1)


def test_slow_approvals_count_and_the_plain_figures_stay():
    log = loans(20_000)
    result, plain = (rlpe.evaluate(log, **LOANS, smoothing=rule) for rule in ("auto", "none"))
    assert result.start_value == pytest.approx(0.5, abs=0.01)
    assert plain.start_value == pytest.approx(0.37, abs=0.01)
    assert_frame_equal(result.values.select("value_raw", "n"), plain.values.select("value_raw", "n"))
    assert_frame_equal(result.transitions.drop("p"), plain.transitions.drop("p"))
    assert "watched until 2026-03-01" in " ".join(result.summary["assumptions"])
    assert "have not ended" in " ".join(plain.summary["notes"])
    days = rlpe.evaluate(log, **LOANS | {"reward_for": None}, elapsed_reward="days")
    assert days.start_low < 16 < days.start_high < days.start_low + 2


def two_stages(remembers):
    """Half are slow at the desk and approved. If the log `remembers`, those are the ones from the shop."""
    rng = np.random.default_rng(4)
    began, shop, slow = rng.uniform(0, 60, 10_000), rng.random(10_000) < 0.5, rng.random(10_000) < 0.5
    slow = shop if remembers else slow
    at_desk = began + rng.exponential(5, 10_000)
    states = [np.where(shop, "shop", "web"), "desk", np.where(slow, "approved", "declined")]
    return events(states, [began, at_desk, at_desk + rng.exponential(np.where(slow, 30, 2))], 60)


def test_the_correction_does_not_undo_the_weights():
    result = rlpe.evaluate(two_stages(remembers=False), **LOANS, as_of=60)
    assert not result.corrected.applied
    assert result.start_value == pytest.approx(0.5, abs=0.02)
    assert rlpe.check(result).monte_carlo.height


def test_the_correction_still_works_beside_the_weights():
    result = rlpe.evaluate(two_stages(remembers=True), **LOANS, as_of=60)
    values = dict(result.values.select("state", "value").rows())
    assert result.corrected.applied
    assert values["desk"] == pytest.approx(0.5, abs=0.02)
    assert values["shop"] > 0.85
    assert values["web"] < 0.15


def test_a_saved_result_keeps_its_waits(tmp_path):
    result = rlpe.evaluate(loans(300), **LOANS)
    result.save(tmp_path)
    for options in ({}, {"discount": "1%/day"}, {"horizon": "2w"}):
        assert_frame_equal(rlpe.solve(tmp_path, **options).values, rlpe.solve(result, **options).values)
