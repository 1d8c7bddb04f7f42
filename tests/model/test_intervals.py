import numpy as np
import pytest
from pytest import approx

from model.tiny_logs import CUT, END, by_state, counts_of, counts_of_episodes, lecture
from rlpe_offline import fit
from rlpe_offline.model import intervals
from rlpe_offline.model.intervals import critical_value


def width(result):
    return result.start_high - result.start_low


def coin_flips(rng, episodes=400):
    """From A or B to C, whose two actions pay about 0 and 1."""
    actions = rng.integers(2, size=episodes).tolist()
    return [
        [("AB"[rng.integers(2)], 0, rng.normal()), ("C", action, rng.normal(action))] for action in actions
    ]


def test_the_start_interval_is_that_of_the_mean_return_on_a_long_log():
    episodes = coin_flips(np.random.default_rng(0), 2000)
    returns = [sum(step[2] for step in episode) for episode in episodes]
    model = fit(counts_of_episodes(episodes))
    assert width(model.solve()) == approx(2 * 1.96 * np.std(returns) / 2000**0.5, rel=0.03)
    assert width(model.solve(confidence=0.5)) / width(model.solve()) == approx(0.67449 / 1.95996, rel=1e-3)


def test_where_episodes_start_is_uncertain_unless_it_is_named():
    model = fit(counts_of_episodes([[("A", 0, 0)], [("B", 0, 1)]] * 200))
    assert width(model.solve()) == approx(2 * 1.96 * 0.5 / 20, rel=0.02)
    assert width(model.solve(start="A")) < 0.02


def test_cut_steps_do_not_pass_for_evidence_of_where_they_went():
    ends = [("B", 0, 0, END), ("C", 0, 1, END)] * 2000
    seen = [("A", 0, 0, "B"), ("A", 0, 0, "C")] * 100
    widths = [
        width(fit(counts_of(ends + seen + cut)).solve(start="A")) for cut in ([], [("A", 0, 0, CUT)] * 600)
    ]
    assert widths[1] == approx(widths[0], rel=0.02)


def test_the_difference_of_two_policies_cancels_the_noise_that_they_share():
    model = fit(counts_of_episodes(coin_flips(np.random.default_rng(1))))
    first, second = (model.solve(policy={"C": action}).uncertainty.influence for action in (0, 1))
    assert (first - first).variance == 0
    assert (first - second).variance == approx(1 / 200 + 1 / 200, rel=0.15)
    assert first.variance == approx(1 / 400 + 1 / 200, rel=0.15)


@pytest.mark.parametrize("size", [20, 300])
def test_the_interval_of_a_difference_is_the_same_for_a_state_as_for_the_start(size):
    rng = np.random.default_rng(3)
    steps = [
        (state, step % 2, rng.normal(), rng.integers(size).item())
        for state in range(size)
        for step in range(6)
    ]
    model = fit(counts_of(steps))
    first, again, second = (
        model.solve(gamma=0.8, start=0, policy=policy).uncertainty for policy in ({0: 0}, {0: 0}, None)
    )
    at_start = (first.influence - second.influence).half_width(0.95)
    assert first.difference_half_widths(second)[0] == approx(at_start, rel=0.01 if size == 20 else 0.2)
    assert first.difference_half_widths(again) == approx(0, abs=1e-6)
    assert (first.intervals[0][0], first.intervals[1][0]) == approx(
        first.start_interval, rel=0.01 if size == 20 else 0.5
    )


def test_two_different_missing_actions_do_not_cancel():
    model = fit(counts_of_episodes(coin_flips(np.random.default_rng(1))))
    fly, fly_too, swim = (model.solve(policy={"C": action}).uncertainty for action in ("fly", "fly", "swim"))
    assert (fly.influence - fly_too.influence).half_width(0.95) == 0
    assert (fly.influence - swim.influence).half_width(0.95) > 2
    assert fly.difference_half_widths(swim)[:3].min() > 2


def test_a_log_of_three_steps_gets_about_students_interval():
    result = fit(counts_of([("A", 0, reward, END) for reward in (1, 2, 3)], {"A": 3})).solve()
    assert width(result) == approx(2 * 4.303 / 3**0.5, rel=0.1)


@pytest.mark.parametrize(("freedom", "tabled"), [(1, 12.706), (2, 4.303), (16, 2.120), (np.inf, 1.960)])
def test_the_critical_value_is_students(freedom, tabled):
    assert critical_value(0.95, freedom) == approx(tabled, abs=5e-4)


def test_a_state_that_has_not_yet_shown_a_rare_loss_allows_for_it():
    outcomes = [(-100, (99, END))] + [(0, END)] * 24
    steps = [(state, 0, *outcome) for state in range(1, 40) for outcome in outcomes]
    result = fit(counts_of([(0, 0, 0, END)] * 15 + steps)).solve(smoothing="none")
    assert by_state(result, "low")[0] < -10  # 15 steps often miss a loss that comes one time in ten


def test_an_action_without_a_click_yet_may_still_have_the_usual_rate():
    usual = [("A", "usual", int(step < 40), END) for step in range(4000)]
    result = fit(counts_of(usual + [("A", "rare", 0, END)] * 100, {"A": 4100})).solve(policy={"A": "rare"})
    assert 0.01 < result.start_high < 0.05


def test_value_range_covers_an_outcome_that_was_never_logged():
    model = fit(counts_of([("A", 0, 0, END)] * 10, {"A": 10}))
    assert width(model.solve()) == 0
    assert "--value-range" in model.solve().summary["notes"][0]
    result = model.solve(value_range="0:1")
    assert (result.start_low, result.values["low"].item()) == (0, 0)
    assert 0.1 < result.start_high < 0.3
    assert "outside --value-range" in model.solve(value_range="1:2").summary["notes"][0]


def test_probes_give_about_the_exact_widths(monkeypatch):
    rng = np.random.default_rng(0)
    steps = [(state, 0, rng.normal(), rng.integers(300).item()) for state in range(300) for _ in range(5)]
    model = fit(counts_of(steps))
    probed = model.solve(gamma=0.5).values
    monkeypatch.setattr(intervals, "_EXACT_UP_TO", 1000)
    exact = model.solve(gamma=0.5).values
    assert ((probed["high"] - probed["low"]) / (exact["high"] - exact["low"])).median() == approx(
        1.05, abs=0.15
    )


def test_without_intervals_their_columns_are_empty():
    result = fit(lecture()).solve(intervals=False)
    assert result.start_low is None
    assert result.values["high"].is_null().all()
    assert result.coverage["variance_share"].is_null().all()


@pytest.mark.parametrize("options", [{}, {"policy": {"C": 1}}, {"gamma": 0.5}, {"horizon": 1}])
def test_intervals_hold_the_truth_about_as_often_as_they_claim(options):
    truth = 0 if "horizon" in options else options.get("gamma", 1) * (1 if "policy" in options else 0.5)
    rng = np.random.default_rng(2)
    results = [fit(counts_of_episodes(coin_flips(rng, 40))).solve(**options) for _ in range(80)]
    assert 70 <= sum(result.start_low <= truth <= result.start_high for result in results) < 80


@pytest.mark.parametrize("policy", [None, "uniform"])
@pytest.mark.parametrize("spread", [0, 1])
def test_rewards_near_a_billion_are_called_alike_only_if_they_are(spread, policy):
    steps = [("A", "go", 1e9 + spread * sign, END) for sign in (1, -1)] * 50
    result = fit(counts_of(steps, {"A": 100})).solve(policy=policy)
    assert any("no width" in note for note in result.summary["notes"]) == (spread == 0)
