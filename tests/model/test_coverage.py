import pytest
from pytest import approx

from model.tiny_logs import END, by_state, counts_of
from rlpe_offline import fit
from rlpe_offline.findings import Finding

# A is well logged, but a quarter of its steps lead to B, which is not.
STEPS = (
    [("A", "go", 0, "B")] * 10
    + [("A", "go", 0, "C")] * 30
    + [("B", "go", reward, END) for reward in (-9, 9)] * 5
    + [("C", "go", 1, END)] * 30
)


def solve(steps=STEPS, **options):
    return fit(counts_of(steps, {"A": 40})).solve(**options)


def test_exposure_is_the_discounted_chance_of_meeting_thin_ground():
    assert by_state(solve(gamma=0.8), "exposure") == approx({"A": 0.2, "B": 1, "C": 0})
    assert by_state(solve(min_count=10), "exposure") == {"A": 0, "B": 0, "C": 0}
    assert by_state(solve(horizon=1), "exposure") == {"A": 0, "B": 1, "C": 0}


def test_exposure_is_finite_beside_a_loop():
    steps = [*STEPS, *[("C", "go", 0, "rest"), ("rest", "go", 0, "rest"), ("first", "go", 0, "A")] * 30]
    assert by_state(solve(steps), "exposure") == approx({"first": 0.25, "A": 0.25, "B": 1, "C": 0, "rest": 0})


def test_the_pair_that_makes_the_variance_comes_first():
    coverage = solve().coverage
    assert coverage.select("state", "n", "status", "needed").row(0) == ("B", 10, "starved", 20)
    assert coverage["variance_share"][0] > 0.8
    assert coverage["variance_share"].sum() == approx(1)
    assert dict(coverage.select("state", "traffic").rows()) == approx({"A": 0.5, "B": 0.125, "C": 0.375})
    assert solve(intervals=False).coverage["state"].to_list() == ["A", "C", "B"]


def test_the_summary_counts_statuses_and_their_traffic():
    account = {"rows": {"used": 80}, "notes": [Finding("reading", "From the log.")]}
    summary = fit(counts_of(STEPS, {"A": 40}, states=["D"], **account)).solve().summary
    expected = {
        "steps": 80,
        "episodes": 40,
        "states": 4,
        "ok": 2,
        "starved": 1,
        "unseen": 1,
        "starved_pairs": 1,
    }
    assert {name: summary[name] for name in [*expected, *account]} == expected | account
    assert summary["starved_traffic"] == summary["starved_pair_traffic"] == approx(0.125)
    assert 0 < summary["error_bound"] < 1e-6


def test_as_many_more_episodes_as_it_asks_for_reach_the_target_width():
    now = solve(STEPS * 10)
    target = (now.start_high - now.start_low) / 2
    asked = solve(STEPS * 10, target_width=target)
    assert asked.summary["more_episodes"] == approx(3 * 40, abs=1)
    assert asked.coverage.filter(state="B")["needed"].item() > 300
    later = solve(STEPS * 40)
    assert later.start_high - later.start_low == approx(target, rel=0.02)
    assert solve(target_width=100).summary["more_episodes"] == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"policy": {"A": "fly"}}, "actions that it lacks"), ({"intervals": False}, "is none")],
)
def test_a_target_width_that_cannot_be_reached_is_explained(options, cause):
    summary = solve(target_width=0.1, **options).summary
    assert summary["more_episodes"] is None
    assert cause in summary["notes"][-1]


def test_pairs_of_equal_weight_stay_in_the_order_of_their_labels():
    sizes = [1, 3, 2] * 100
    steps = [(state, "go", 0, END) for state, size in enumerate(sizes) for _ in range(size)]
    listed = fit(counts_of(steps)).solve(intervals=False).coverage["state"]
    assert listed.to_list() == sorted(range(300), key=lambda state: -sizes[state])
