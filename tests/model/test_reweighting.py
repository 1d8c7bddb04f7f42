import math

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx

import rlpe_offline as rlpe
from model.tiny_logs import by_state
from rlpe_offline.store import incremental, ingest

OPTIONS = {"propensity": "chance", "terminal": ["end"], "finished": False}
OFFER, PLAIN = {"page": "offer"}, {"page": "plain"}


def shop(episodes, seed=0, keen_offers=0.9):
    """The logger sees who is keen, and mostly gives them the offer, which costs 0.05 of the chance to go on.

    The page pays 1 for a keen visitor, plus noise, and the till pays 1. The offer is worth 0.85.
    """
    rng = np.random.default_rng(seed)
    keen = rng.random(episodes) < 0.5
    offers = np.where(keen, keen_offers, 1 - keen_offers)
    offered = rng.random(episodes) < offers
    goes_on = rng.random(episodes) < 0.2 + 0.4 * keen - 0.05 * offered
    page = pl.DataFrame(
        {
            "state": "page",
            "action": np.where(offered, "offer", "plain"),
            "chance": np.where(offered, offers, 1 - offers),
            "reward": keen + rng.normal(size=episodes),
        }
    ).with_row_index("episode")
    till = page.filter(goes_on).select("episode", state=pl.lit("till"), reward=1.0)
    end = page.select("episode", state=pl.lit("end"))
    return pl.concat([page, till, end], how="diagonal").sort("episode", maintain_order=True)


def weighted_mean(log, action, weight):
    steps = log.with_columns(total=pl.col("reward").sum().over("episode")).filter(action=action)
    return steps.select((pl.col("total") * weight).sum() / weight.sum()).item()


@pytest.mark.parametrize("surveyed", [False, True])
def test_the_value_is_the_mean_return_weighted_by_the_inverse_propensities(surveyed):
    log = shop(4000).with_columns(survey=1 + pl.col("episode") % 3 * surveyed)
    result = rlpe.evaluate(log, policy=OFFER, survey_weight="survey" if surveyed else None, **OPTIONS)
    weight = pl.col("survey") / pl.col("chance")
    assert result.start_value == approx(weighted_mean(log, "offer", weight), abs=2e-3)
    assert by_state(result, "value_raw")["page"] == approx(weighted_mean(log, "offer", pl.col("survey")))
    effective = log.filter(action="offer").select(weight.sum() ** 2 / (weight**2).sum()).item()
    assert result.coverage.filter(action="offer")["n"].item() == approx(effective)


def test_the_logged_policy_and_the_plain_counts_ignore_the_propensities():
    log = shop(300)
    for options in ({}, {"policy": OFFER, "smoothing": "none"}):
        found, expected = (
            rlpe.evaluate(log, **OPTIONS | {"propensity": column}, **options) for column in ("chance", None)
        )
        assert_frame_equal(found.values, expected.values)


def test_compare_is_not_fooled_by_a_logger_that_saw_more():
    log = shop(100_000)
    fooled = rlpe.compare(log, policy=[PLAIN, OFFER], terminal=["end"]).differences.row(0, named=True)
    found = rlpe.compare(log, policy=[PLAIN, OFFER], **OPTIONS).differences.row(0, named=True)
    assert fooled["low"] > 1
    assert found["low"] < -0.05 < found["high"] < 0


def test_intervals_are_as_wide_as_the_differences_from_the_logged_policy_vary():
    mostly = {"page": {"offer": 0.6, "plain": 0.4}}
    compared = [rlpe.compare(shop(1000, seed), policy=mostly, **OPTIONS) for seed in range(40)]
    rows = pl.concat(each.differences for each in compared)
    assert (rows["high"] - rows["low"]).mean() == approx(2 * 1.96 * rows["difference"].std(), rel=0.3)
    of_page = compared[0].state_differences.filter(state="page")
    assert of_page["low"].item() == approx(rows["low"][0], rel=0.01)


def test_the_weighted_counts_add_up_on_every_route(tmp_path, monkeypatch):
    for module in (incremental, ingest):
        monkeypatch.setattr(module, "WORTH_KEEPING", 0)
    log = shop(600)
    expected = rlpe.evaluate(log, policy=OFFER, **OPTIONS)
    first, second = (rlpe.load(log.filter(pl.col("episode") % 2 == odd), **OPTIONS).counts for odd in (0, 1))
    for at, rows in enumerate((log[:701], log[701:])):  # an episode goes on in the second file
        rows.write_parquet(tmp_path / f"{at}.parquet")
        rlpe.ingest(tmp_path / f"{at}.parquet", to=tmp_path / "store", add=True)
        stored = rlpe.evaluate(tmp_path / "store", policy=OFFER, episode_scope="all", **OPTIONS)
    saved = rlpe.evaluate(expected, policy=PLAIN).save(tmp_path / "saved")
    whole = expected.model.counts
    recounted = whole.recount(whole.sample.steps, whole.sample.episodes)
    for source in (first + second, stored, saved, recounted):
        assert rlpe.solve(source, policy=OFFER).estimate.values == approx(expected.estimate.values)


def test_steps_without_a_propensity_are_weighted_like_the_others():
    log = shop(20_000)
    holed = log.with_columns(pl.when(pl.col("episode") % 5 > 0).then("chance"))
    result = rlpe.evaluate(holed, policy=OFFER, **OPTIONS)
    assert result.start_low < 0.85 < result.start_high
    assert any("empty or 0" in note for note in result.notes)
    empty = rlpe.evaluate(log.with_columns(chance=pl.lit(None, pl.Float64)), policy=OFFER, **OPTIONS)
    assert empty.start_value == approx(rlpe.evaluate(log, policy=OFFER, terminal=["end"]).start_value)


def test_rewards_near_a_billion_keep_their_variance():
    log = shop(2000).filter(state="page").with_columns(pl.col("reward") + 1e9).drop("episode")
    result = rlpe.evaluate(log, policy=OFFER, propensity="chance", one_step=True)
    assert 0.1 < result.start_high - result.start_value < 0.2


def test_weights_cannot_stand_in_for_cases_in_which_the_action_was_never_taken():
    log = shop(4000, keen_offers=1.0)
    result = rlpe.evaluate(log, policy=OFFER, **OPTIONS)
    assert result.start_low < 0.85 < result.start_high
    assert any("never took" in note for note in result.notes)
    never_plain = log.filter((pl.col("action") != "plain").all().over("episode") | (pl.col("episode") < 1000))
    assert rlpe.evaluate(never_plain, policy=PLAIN, **OPTIONS).start_high == math.inf
