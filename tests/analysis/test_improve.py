from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import rlpe_offline as rlpe


def bandit(pays, states=1, each=100, noise=1.0, seed=0, actions=None):
    """One-step episodes, in which each action is taken `each` times in each state."""
    rng = np.random.default_rng(seed)
    taken = np.repeat(np.arange(len(pays)), each)
    state, action = np.repeat(np.arange(states), len(taken)), np.tile(taken, states)
    reward = np.array(pays)[action] + noise * rng.normal(size=len(action))
    action = pl.Series(actions or list("abcdefgh")).gather(action)
    return pl.DataFrame({"state": state, "action": action, "reward": reward})


def said(analysis, kind):
    return [finding for finding in analysis.findings if finding.kind == kind]


def test_it_moves_to_the_better_action_and_measures_the_gain():
    found = rlpe.improve(bandit([0, 1], states=3, each=300), one_step=True)
    assert found.policy.rows() == [(0, "b", 1), (1, "b", 1), (2, "b", 1)]
    assert found.clear
    assert 0.3 < found.gain_low < 0.5 < found.gain_high < 0.7
    assert found.changes.select("action", "instead_of", "logged", "probability", "n").unique().rows() == [
        ("b", "a", 0.5, 1, 300)
    ]
    assert found.changes["worth"].sum() == pytest.approx(found.gain)
    assert found.changes["worth"].is_sorted(descending=True)


def test_a_thinly_logged_action_keeps_its_chance_however_good_it_looks():
    log = bandit([0, 1, 50], each=[48, 48, 4], noise=0.1)
    assert rlpe.improve(log, one_step=True).policy.rows() == [(0, "b", 0.96), (0, "c", 0.04)]
    assert rlpe.improve(log, one_step=True, min_count=12).policy.rows() == [(0, "c", 1)]


def test_it_looks_beyond_the_next_step():
    """The risky road pays 0 as it is driven now, and 2 once the second choice is put right."""
    roads = [[("start", "safe", 1)]] * 2 + [
        [("start", "risky", 0), ("fork", turn, pay)] for turn, pay in (("left", 2), ("right", -2))
    ]
    rows = [(episode, *step) for episode, road in enumerate(roads * 200) for step in road]
    log = pl.DataFrame(rows, ["episode", "state", "action", "reward"], orient="row")
    found = rlpe.improve(log, finished=True)
    assert found.policy.rows() == [("fork", "left", 1), ("start", "risky", 1)]
    assert found.gain == pytest.approx(2 - 0.5, abs=0.1)


def test_luck_is_not_taken_for_a_gain():
    logs = [bandit([0] * 4, states=40, each=15, seed=seed) for seed in range(6)]
    found = [rlpe.improve(log, one_step=True) for log in logs]
    assert not any(each.clear for each in found)
    assert np.mean([each.gain for each in found]) < 0.06  # the best of four means of 15 steps is about 0.27
    assert all(each.findings[0].startswith("The log shows no clear gain") for each in found)


def test_under_a_horizon_only_its_steps_count():
    """Investing costs 1 now and pays 3 a step later, so in 4 steps it gains 3 × 1.5 − 4 × 0.5 over a coin."""
    invests = np.random.default_rng(0).integers(2, size=(400, 11))
    funded, action = invests[:, :-1].ravel(), invests[:, 1:].ravel()
    steps = {"state": funded, "action": action, "next_state": action, "reward": 3 * funded - action}
    log = pl.DataFrame({"episode": np.repeat(np.arange(400), 10), **steps})
    assert rlpe.improve(log, finished=False, horizon=4).gain == pytest.approx(2.5, abs=0.15)


def test_it_says_that_a_gain_in_elapsed_time_means_longer_episodes():
    waits = [("fast", 1), ("slow", 3)] * 50
    rows = [
        row
        for case, (way, days) in enumerate(waits)
        for row in ((case, 0, "a", way), (case, days, "z", None))
    ]
    log = pl.DataFrame(rows, ["episode", "time", "state", "action"], orient="row")
    found = rlpe.improve(log, terminal="z", elapsed_reward="raw")
    assert found.policy.rows() == [("a", "slow", 1)]
    assert "longer episodes" in said(found, "rewards")[0]


def test_propensities_undo_what_the_logger_saw():
    """Keen visitors buy anyway, and mostly get the offer, which loses 0.1."""
    rng = np.random.default_rng(0)
    keen = rng.random(8000) < 0.5
    offered = rng.random(8000) < np.where(keen, 0.8, 0.2)
    log = pl.DataFrame(
        {
            "state": "page",
            "action": np.where(offered, "offer", "plain"),
            "chance": np.where(offered == keen, 0.8, 0.2),
            "reward": 0.4 * keen - 0.1 * offered,
        }
    )
    found = rlpe.improve(log, one_step=True, propensity="chance")
    assert found.policy.rows() == [("page", "plain", 1)]
    assert found.gain_low < 0.05 < found.gain_high


def test_counted_loose_steps_are_dealt_out_one_by_one():
    rows = [("s", "a", "won", 1, 200), ("s", "a", "lost", 0, 800), ("s", "b", "won", 1, 600)]
    rows += [("s", "b", "lost", 0, 400), ("t", "a", "s", 0, 50), ("u", "a", "t", 0, 50)]
    log = pl.DataFrame(rows, ["state", "action", "next_state", "reward", "times"], orient="row")
    counted = rlpe.fit(log, weight="times", terminal=["won", "lost"])
    assert rlpe.improve(counted, start="s").gain == pytest.approx(0.2, abs=0.01)
    with pytest.raises(rlpe.DataError, match="start"):
        rlpe.improve(counted)


def test_a_long_log_is_judged_on_its_sample():
    log = bandit([0, 1], each=1000).sample(fraction=1, shuffle=True, seed=0)
    whole, part = (rlpe.load(rows, one_step=True).counts for rows in (log, log.head(500)))
    found = rlpe.improve(replace(whole, sample=part.sample))
    assert found.changes["n"].to_list() == [1000]
    assert found.gain_low < 0.5 < found.gain_high
    assert "25.0%" in said(found, "sample")[0]


def test_the_folds_of_a_long_log_judge_what_all_the_rest_of_it_chooses():
    """The sample has about 5 steps of each pair, which are too few to choose by."""
    log = bandit([0, 1], states=50, each=100, noise=0.1).sample(fraction=1, shuffle=True, seed=0)
    whole, part = (rlpe.load(rows, one_step=True).counts for rows in (log, log.head(500)))
    assert rlpe.improve(replace(whole, sample=part.sample)).gain > 0.1


@pytest.mark.parametrize("actions", [["01", "1"], ["=a", "+1 dose"], ["+b", "'+b"], ["x", 'a,"b"']])
def test_the_written_policy_means_the_same_when_it_is_read_back(actions, tmp_path):
    log = bandit([0, 1], states=2, actions=actions).with_columns(state=pl.format("-{}|x", "state"))
    found = rlpe.improve(log, one_step=True, out=tmp_path / "policy.csv")
    read = rlpe.evaluate(found.result, policy=tmp_path / "policy.csv")
    assert read.estimate.policy.table.rows() == [("-0|x", actions[1], 1), ("-1|x", actions[1], 1)]
    assert ",+" not in (tmp_path / "policy.csv").read_text()


def test_out_replaces_only_a_policy(tmp_path):
    log, policy = tmp_path / "log.csv", tmp_path / "policy.csv"
    bandit([0, 1]).write_csv(log)
    policy.write_text("state,action,probability\n0,a,1\n")
    rlpe.improve(log, one_step=True, out=policy)
    assert pl.read_csv(policy).rows() == [(0, "b", 1)]
    with pytest.raises(rlpe.DataError, match="no policy table"):
        rlpe.improve(log, one_step=True, out=log)
    assert pl.read_csv(log).height == 200


def test_what_cannot_be_improved_is_refused():
    with pytest.raises(rlpe.DataError, match="no actions"):
        rlpe.improve(bandit([0, 1]).drop("action"), one_step=True)
    with pytest.raises(rlpe.UsageError, match="logged policy"):
        rlpe.improve(rlpe.evaluate(bandit([0, 1]), one_step=True, policy="uniform"))


def test_a_gain_without_end_asks_for_a_discount():
    log = pl.DataFrame(
        {"episode": np.arange(300) // 3, "state": "s", "action": ["stay", "stay", "go"] * 100, "reward": 1}
    )
    with pytest.raises(rlpe.DataError, match="never end"):
        rlpe.improve(log, finished=True)
    assert rlpe.improve(log, finished=True, gamma=0.9).gain == pytest.approx(10 - (1 + 0.9 + 0.81), rel=0.01)


def test_under_bins_the_gain_has_no_interval():
    log = bandit([0, 1], each=300).with_columns(state=np.random.default_rng(1).normal(size=600))
    found = rlpe.improve(log, one_step=True, bins=2)
    assert found.gain == pytest.approx(0.5, abs=0.15)
    assert (found.gain_low, found.gain_high, found.clear) == (None, None, None)
    assert said(found, "intervals")


def test_a_thin_log_keeps_its_policy():
    found = rlpe.improve(bandit([0, 1], each=9), one_step=True)
    assert (found.gain, found.clear, found.changes.height) == (0, False, 0)
    assert found.findings[0].startswith("Keep the logged policy")
    assert found.policy.rows() == [(0, "a", 0.5), (0, "b", 0.5)]


def test_two_episodes_show_no_gain():
    found = rlpe.improve(bandit([0, 1], each=1), one_step=True, min_count=0)
    assert (found.gain, found.clear) == (0, False)


def test_the_chart_has_the_gain_and_the_largest_changes():
    found = rlpe.improve(bandit([0, 1], states=3), one_step=True)
    spec = rlpe.Plots.improvement(found, top=2).to_json(ensure_ascii=False)
    assert [f"{state} → b" in spec for state in found.changes["state"]] == [True, True, False]
    assert str(found.gain_low) in spec


def greedy(result):
    return result.coverage.sort("q").group_by("state").last().select("state", "action")


def test_compare_and_check_notice_a_policy_that_was_picked_from_the_log():
    result = rlpe.evaluate(bandit([0] * 4, states=100, each=10), one_step=True)
    for policy in (greedy(result), rlpe.improve(result).policy):
        compared = rlpe.compare(result, policy=policy)
        assert compared.differences["difference"][0] > 0.2  # and truly 0
        assert not compared.differences["clear"].any()
        assert not compared.state_differences["clear"].any()
        assert "rlpe improve" in said(compared, "hindsight")[0]
        assert not any("has a higher" in finding for finding in compared.findings)
    checked = rlpe.check(result, policy=greedy(result))
    assert checked.verdict == "doubtful"
    assert "rlpe improve" in said(checked, "hindsight")[0]


@pytest.mark.parametrize("lead", [0.3, 0.6, 1, 1.3, 3])
def test_a_truly_better_policy_is_not_taken_for_hindsight(lead):
    log = bandit([0, 0, 0, lead], states=200, each=10)
    compared = rlpe.compare(log, one_step=True, policy=dict.fromkeys(range(200), "d"))
    assert compared.differences["clear"].all()
    assert not said(compared, "hindsight")
