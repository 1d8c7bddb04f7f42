"""Learned states and policies of single rows, on a log whose values are known in closed form.

x' = 0.8 x + 0.3 a + noise, the reward is x, and each step ends the episode with a chance of 0.1.
"""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

import rlpe_offline as rlpe
from known_answers import REAL_LOGS
from rlpe_offline.report.terminal.analyses import draw_inspection
from rlpe_offline.report.terminal.page import Page
from rlpe_offline.report.terminal.values import draw_result

CARTPOLE = REAL_LOGS / "cartpole" / "final.npz"
GAMMA, GOES_ON = 0.9, 0.9
STATE = {"state": ["x", "noise"], "gamma": GAMMA}
POINTS = np.array([[-0.8, 0.0], [0.0, 0.5], [0.8, -0.5]])


def true_value(x, mean_action=0.0):
    carried = GAMMA * GOES_ON
    return (x + carried * 0.3 * mean_action / (1 - carried)) / (1 - 0.8 * carried)


def make_log(episodes=400, seed=0):
    random = np.random.default_rng(seed)
    x, episode, rows = random.normal(0, 0.7, episodes), np.arange(episodes), []
    while len(x):
        action, ends = random.choice([-1, 1], len(x)), random.random(len(x)) > GOES_ON
        noise = random.normal(size=len(x))
        rows.append(pl.DataFrame({"episode": episode, "x": x, "noise": noise, "action": action, "reward": x}))
        x, episode = (0.8 * x + 0.3 * action + 0.1 * random.normal(size=len(x)))[~ends], episode[~ends]
    return pl.concat(rows).sort("episode", maintain_order=True)


def mostly_up(observations):
    return np.tile([0.2, 0.8], (len(observations), 1))


@pytest.fixture(scope="module")
def log():
    return make_log()


@pytest.fixture(scope="module")
def result(log):
    return rlpe.evaluate(log, **STATE)


@pytest.fixture(scope="module")
def other(result):
    return rlpe.evaluate(result, policy=mostly_up)


def test_continuous_states_need_no_option(result):
    assert result.predict(POINTS) == pytest.approx(true_value(POINTS[:, 0]), abs=0.25)
    assert result.start_low < 0 < result.start_high < 0.5
    assert any("learned states" in note for note in result.notes)


def test_each_label_is_a_rule_that_holds_for_its_rows(log, result):
    def condition(text):
        name, *words = text.split()
        if words[1] == "to":
            return pl.col(name).is_between(float(words[0]), float(words[2]), closed="left")
        return pl.col(name) < float(words[1]) if words[0] == "below" else pl.col(name) >= float(words[1])

    found = [log.filter(*map(condition, rule.split(", "))).height for rule in result.values["state"]]
    assert found == result.values["n"].to_list()
    assert len(found) > 20


def test_every_route_and_format_learns_the_same_states(log, result, tmp_path):
    log.write_csv(tmp_path / "log.csv", separator=";", decimal_comma=True)
    with ThreadPoolExecutor(2) as executor:
        again = rlpe.evaluate(tmp_path / "log.csv", **STATE, executor=executor, memory="1MB")
    assert again.values["state"].equals(result.values["state"])
    assert again.values["value"].to_numpy() == pytest.approx(result.values["value"].to_numpy())


def test_a_category_may_stand_beside_numbers(log):
    log = log.with_columns(
        plan=pl.when(pl.col("episode") % 2 == 0).then(pl.lit("pro")).otherwise(pl.lit("free"))
    )
    log = log.with_columns(pl.col("reward") + (pl.col("plan") == "pro"))
    result = rlpe.evaluate(log, state=["plan", "x"], gamma=GAMMA)
    rows = pl.DataFrame({"plan": ["free", "pro", "trial"], "x": 0.0})
    assert result.predict(rows)[:2] == pytest.approx([0, 1 / (1 - GAMMA * GOES_ON)], abs=0.6)
    assert result.values["state"].str.starts_with("plan ").all()
    assert (result.annotate(rows)["status"] == "outside").to_list() == [False, False, True]


@pytest.mark.parametrize("bins", [None, 4])
def test_annotate_marks_rows_outside_the_log(log, bins, tmp_path):
    saved = rlpe.read_result(rlpe.evaluate(log, **STATE, bins=bins).save(tmp_path))
    rows = pl.DataFrame({"x": [0.0, 100.0, 0.0, None], "noise": [0.0, 0.0, -50.0, None]})
    assert saved.annotate(rows)["status"].to_list() == ["ok", "outside", "outside", None]
    kept = pl.read_parquet_schema(tmp_path / "sample-steps.parquet")
    assert ("observation" in kept) == (bins is None)


def test_a_function_is_judged_on_rows_and_without_an_interval(other):
    assert other.predict(POINTS) == pytest.approx(true_value(POINTS[:, 0], 0.6), abs=0.4)
    assert other.start_value == pytest.approx(true_value(0, 0.6), abs=0.4)
    assert other.start_low is None
    assert other.summary["start_supported"]
    assert other.values["low"].is_null().all()
    assert [note.kind for note in other.notes if "no interval" in note] == ["intervals"]
    assert rlpe.evaluate(other, policy="logged").start_low is not None


def test_a_function_sees_more_than_the_bins(log):
    """One bin hides the context that the policy acts on, and that makes each of its actions pay 1."""
    log = log.with_columns(reward=pl.col("action") * pl.col("noise").sign()).drop("episode")
    options = {"state": "noise", "one_step": True, "bins": 1}
    by_function = rlpe.evaluate(log, **options, policy=lambda rows: np.where(rows[:, 0] > 0, 1, -1))
    by_column = rlpe.evaluate(log, **options, target_probability="(reward + 1) / 2")
    assert [by_function.start_value, by_column.start_value] == pytest.approx([1, 1], abs=0.07)


def test_a_saved_result_predicts_as_it_did(other, tmp_path):
    saved = rlpe.read_result(other.save(tmp_path))
    assert saved.predict(POINTS) == pytest.approx(other.predict(POINTS))
    assert saved.model.solve().start_value == pytest.approx(other.start_value)
    assert {file.suffix for file in tmp_path.iterdir() if file.name[0] != "."} == {".json", ".parquet"}
    assert json.loads((tmp_path / "summary.json").read_text())["saved"]["version"] == 2


def test_analyses_take_a_function(result, tmp_path):
    compared = rlpe.compare(result, policy=mostly_up)
    assert compared.differences["difference"][0] == pytest.approx(true_value(0, 0.6), abs=0.4)
    assert compared.differences["clear"].to_list() == [None]
    checked = rlpe.check(compared.results["policy 1"])
    assert any("--propensity" in finding for finding in checked.findings)


def test_a_policy_that_drifts_out_of_the_log_is_not_vouched_for():
    """The logger leans back toward 0, though it takes both actions everywhere. Always going up leaves it."""
    random, x, rows = np.random.default_rng(0), np.zeros(100), []
    for _ in range(30):
        action = np.where(random.random(100) < (0.5 - x).clip(0.1, 0.9), 1, -1)
        rows.append(pl.DataFrame({"episode": range(100), "state": x, "action": action, "reward": 1}))
        x = x + 0.2 * action + 0.02 * random.normal(size=100)
    result = rlpe.evaluate(pl.concat(rows), finished=False, gamma=0.97, policy=lambda x: np.ones(len(x), int))
    assert not result.summary["start_supported"]
    assert any("beyond all that were logged" in note for note in result.notes)
    draw_result(page := Page(io.StringIO()), result, 0, "visits")
    assert "If what the log lacks went like what it shows" in page.text()


def test_an_action_that_the_logger_never_takes_there_is_lacking(log):
    """Within the one bin both actions are well logged, but each only on its own side."""
    log = log.select(state="noise", action=pl.col("noise") > 0, reward=1)
    options = {"one_step": True, "bins": 1}
    assert not rlpe.evaluate(log, **options, policy=lambda x: x[:, 0] <= 0).summary["start_supported"]
    assert rlpe.evaluate(log, **options, policy=lambda x: x[:, 0] > 0).summary["start_supported"]


def test_time_limits_are_cuts(log):
    """A reward of 1 for ever is worth 1 / (1 − γ), wherever the log stops."""
    result = rlpe.evaluate(log, **STATE, reward=1, terminated="false", truncated="false")
    assert result.predict(POINTS) == pytest.approx(np.full(3, 10.0))


def test_next_observations_that_nothing_follows_end_their_episodes(log):
    steps = log.with_columns(after=pl.col("x").shift(-1).over("episode").fill_null(0.123))
    result = rlpe.evaluate(steps, state="x", next_state="after", reward=1)
    assert result.start_value == pytest.approx(log.height / 400, rel=0.01)
    with pytest.raises(rlpe.DataError, match="where episodes end"):
        rlpe.evaluate(steps.drop("episode"), state="x", next_state="after")


def test_bins_read_as_ranges_on_screen(log):
    result, page = (
        rlpe.evaluate(log, state=["x", "noise"], edges={"x": [0, 0.5], "noise": [1]}),
        Page(io.StringIO()),
    )
    draw_result(page, result, 10, "visits")
    assert "x 0 to 0.5, noise below 1" in page.text()
    assert "1|0" in result.values["state"]


def test_bins_read_as_ranges_in_sentences_and_can_be_named_so(log):
    options = {"state": ["x", "noise"], "edges": {"x": [0, 0.5], "noise": [1]}}
    result, page = rlpe.evaluate(log, **options), Page(io.StringIO())
    one = rlpe.explain(result, of="x 0 to 0.5, noise below 1")
    assert one.of == "1|0"
    assert one.findings[0].startswith("'x 0 to 0.5, noise below 1' is worth")
    for found in (one, rlpe.explain(result), rlpe.credit(result), rlpe.check(result)):
        assert not any("|" in finding for finding in found.findings)
    draw_inspection(page, rlpe.inspect(log, **options), 10)
    assert "1|0 is x 0 to 0.5, noise below 1." in page.text()


def test_value_added_goes_by_the_learned_states(log, result, tmp_path):
    rows = result.annotate(log)
    after = pl.col("value").shift(-1).over("episode").fill_null(0)
    added = rows.select(pl.col("reward") + GAMMA * after - pl.col("value")).to_series().to_numpy()
    assert rows["added"].to_numpy() == pytest.approx(added)
    log.write_csv(tmp_path / "log.csv")
    credits = rlpe.credit(tmp_path / "log.csv", **STATE, by="action").credits.sort("added")
    assert credits["added"].to_list() == pytest.approx([added[log["action"] == a].sum() for a in (-1, 1)])


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (lambda rows: np.zeros(len(rows)), "never takes"),
        (lambda rows: np.full((len(rows), 2), 0.7), "sum to 1"),
        (lambda rows: np.full((len(rows), 2), np.nan), "sum to 1"),
        (lambda rows: 1, "shape"),
    ],
)
def test_a_faulty_function_is_refused(result, answer, error):
    with pytest.raises(rlpe.RlpeError, match=error):
        rlpe.evaluate(result, policy=answer)


def test_options_about_labels_do_not_go_with_learning(log):
    with pytest.raises(rlpe.UsageError, match="history"):
        rlpe.evaluate(log, **STATE, bins="auto", history=2)
    with pytest.raises(rlpe.DataError, match="continuous"):
        rlpe.evaluate(log, **STATE, terminal="0|0")


def test_improve_asks_for_bins(result):
    with pytest.raises(rlpe.DataError, match="too coarse"):
        rlpe.improve(result)


@pytest.mark.parametrize("vector", [False, True])
def test_continuous_actions_need_bins(vector):
    torque = np.linspace(-1, 1, 200)
    log = pl.DataFrame(
        {"state": "s", "action": torque[:, None].repeat(2, 1) if vector else torque, "reward": torque}
    )
    with pytest.raises(rlpe.DataError, match="--action-bins"):
        rlpe.evaluate(log, one_step=True)
    assert rlpe.evaluate(log, one_step=True, action_bins=0).summary["actions"] == 200
    options = {"one_step": True, "action_bins": 2, "smoothing": "none"}
    result = rlpe.evaluate(log, **options, policy=lambda rows: np.full((len(rows), 1 + vector), 0.9))
    assert result.start_value == pytest.approx(torque[100:].mean())
    assert result.annotate(log)["advantage"][-1] == pytest.approx(0)


BANDIT = pl.DataFrame(
    {
        "state": [1, 1, 1, 2, 2, 2] * 20,
        "action": ["a", "a", "b", "a", "b", "b"] * 20,
        "reward": [1, 3, 10, 4, 0, 2] * 20,
        "pi": [0.25, 0.25, 0.75, 1, 0, 0] * 20,
    }
)


def test_on_discrete_states_a_function_and_a_column_are_a_table():
    table = rlpe.evaluate(BANDIT, one_step=True, policy={1: {"a": 0.25, "b": 0.75}, 2: "a"})
    function = rlpe.evaluate(table, policy=lambda rows: np.where(rows == 1, [0.25, 0.75], [1, 0]))
    column = rlpe.evaluate(BANDIT, one_step=True, target_probability="pi")
    assert table.start_value == pytest.approx(6, abs=0.05)
    for same in (function, column):
        assert [same.start_value, same.start_low] == pytest.approx([table.start_value, table.start_low])


def test_a_column_weights_the_steps_within_a_pair(tmp_path):
    """The policy takes the logged action just where that paid 3 or 10, which the state does not show."""
    log = pl.DataFrame({"state": "s", "action": list("aabb") * 500, "reward": [1, 3, 10, 0] * 500, "p": 0.5})
    result = rlpe.evaluate(log, one_step=True, propensity="p", target_probability="reward > 2")
    assert result.start_value == pytest.approx(6.5, abs=0.02)
    assert result.start_low is None
    assert rlpe.solve(result.save(tmp_path)).start_value == pytest.approx(result.start_value)
    with pytest.raises(rlpe.UsageError, match="--target-probability"):
        rlpe.evaluate(result, policy="uniform")


@pytest.mark.skipif(not CARTPOLE.exists(), reason="needs the shared logs")
def test_an_experts_log_cannot_judge_random_actions():
    """At random the pole falls after some 20 steps, which this log never shows."""
    logged = rlpe.evaluate(CARTPOLE, gamma=0.99, step_limit=500)
    assert logged.start_low < 99 < logged.start_high
    assert rlpe.evaluate(logged, policy="uniform").uncertainty.support.start_unsupported
