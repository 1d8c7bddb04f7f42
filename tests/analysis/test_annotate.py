import polars as pl
import pytest

import rlpe_offline as rlpe
from analysis.episodes import frame, path, sample

LOG = pl.DataFrame(
    {"episode": [1, 2, 3, 3], "state": [1, 1, 2, 1], "action": list("xyxx"), "reward": [1, 4, 1, 1]}
)


def test_rows_gain_value_count_status_and_advantage_lazily():
    result = rlpe.evaluate(LOG, smoothing="none")
    rows = pl.LazyFrame({"state": [" 2", "1.0", "1", "9", None], "action": list("xyzxx"), "n": 0})
    annotated = rows.pipe(result.annotate)
    assert isinstance(annotated, pl.LazyFrame)
    found = annotated.collect()
    assert found["value"].to_list() == pytest.approx([3, 2, 2, None, None])
    assert found["advantage"].to_list() == pytest.approx([0, 2, None, None, None])
    assert (found["n"].to_list(), found["n_rlpe"].to_list()) == ([0] * 5, [1, 3, 3, None, None])
    assert found["status"][0] == "starved"


def test_a_saved_result_bins_and_joins_parts_as_the_log_did(tmp_path):
    log = LOG.with_columns(speed=pl.Series([0.1, 0.7, 0.2, 0.3]))
    rlpe.evaluate(log, state=["state", "speed"], edges="speed=0.5", smoothing="none").save(tmp_path / "out")
    annotated = rlpe.read_result(tmp_path / "out").annotate(log.drop("action"))
    assert annotated["value"].to_list() == pytest.approx([1, 4, 2, 1])


@pytest.mark.parametrize("state", ["state > 1", pl.col("state") > 1], ids=["SQL", "polars"])
def test_a_computed_state(state):
    annotated = rlpe.evaluate(LOG, state=state, smoothing="none").annotate(LOG.lazy()).collect()
    assert annotated["value"].to_list() == pytest.approx([2, 2, 3, 2])


def test_a_state_that_no_single_row_shows_is_refused():
    with pytest.raises(rlpe.UsageError, match="--history"):
        rlpe.evaluate(LOG, history=2).annotate(LOG)


@pytest.mark.parametrize("lazy", [False, True])
def test_rows_in_any_order_gain_their_steps_next_value_and_value_added(lazy, tmp_path):
    log = frame(sample(2000)).with_row_index("step")
    rlpe.evaluate(log, gamma=0.9).save(tmp_path / "out")
    rows, result = log.sample(fraction=1, shuffle=True, seed=0), rlpe.read_result(tmp_path / "out")
    found = result.annotate(rows.lazy() if lazy else rows).lazy().sort("step").collect()
    ahead = found.select(pl.col("value").shift(-1, fill_value=0).over("episode")).to_series()
    assert found["next_value"].to_numpy() == pytest.approx(ahead.to_numpy())
    assert found["added"].to_numpy() == pytest.approx(
        (found["reward"] + 0.9 * ahead - found["value"]).to_numpy()
    )


def test_rows_that_show_no_steps_have_no_value_added():
    log = frame(sample(20))
    assert rlpe.evaluate(log).annotate(log.drop("episode"))["added"].count() == 0
    assert rlpe.evaluate(log, horizon=2).annotate(log)["added"].count() == 0


def test_a_row_is_read_with_the_options_that_the_log_was():
    log = frame([path("aw"), path("a")]).drop("reward", "terminated")
    result = rlpe.evaluate(log, terminal="w", finished=True, reward_for={"w": 1}, smoothing="none")
    assert result.annotate(log)["added"].to_list() == pytest.approx([0.5, 0, -0.5])
