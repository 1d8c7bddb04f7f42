import copy
import json

import numpy as np
import polars as pl
import pytest

import rlpe_offline as rlpe
from analysis.episodes import CUT, frame, path, said, sample, two_kinds
from known_answers import CASES, REAL_LOGS, as_keywords, runs_in
from rlpe_offline.json_data import strict_json


def test_a_markov_log_passes_and_gives_the_same_answer_twice():
    first, second = (rlpe.check(frame(sample(300))) for _ in range(2))
    assert first.figures["verdict"] == "passed"
    assert first.summary == second.summary


def remedies(checked):
    return " ".join(finding for finding in checked.findings if finding.kind == "remedy")


def test_a_state_that_hides_something_is_no_reason_for_doubt_once_the_values_are_corrected():
    log = frame(two_kinds(400))
    corrected, plain = rlpe.check(log), rlpe.check(log, smoothing="none")
    assert (corrected.verdict, remedies(corrected)) == ("passed", "")
    assert (plain.verdict, plain.clear_gaps) == ("doubtful", 2)
    assert "Leave out --smoothing" in remedies(plain)


@pytest.mark.parametrize(("between", "remedy"), [("m", "--history 2"), ("m" * 60, "--state")])
def test_another_policy_is_doubted_with_the_remedy_that_helps(between, remedy):
    episodes = [path(f"a{between}", 1), path(f"b{between}")] * 50
    checked = rlpe.check(frame(episodes).with_columns(action=pl.lit("go")), policy="uniform")
    assert (checked.verdict, remedy in remedies(checked)) == ("doubtful", True)


def test_a_gap_that_is_clear_but_small_is_no_reason_for_doubt():
    kinds = [(path("am", 100), 51), (path("am"), 49), (path("bm", 100), 49), (path("bm"), 51)]
    log = frame([steps for steps, _ in kinds], w=[10_000 * times for _, times in kinds])
    checked = rlpe.check(log, weight="w", smoothing="none")
    assert (checked.verdict, checked.clear_gaps) == ("passed", 2)
    assert said(checked, "too little to matter")


def test_many_thin_states_that_are_all_off_are_doubted():
    episodes = [path([f"s{number // 8}", "m"], number // 8 % 2) for number in range(4000)]
    checked = rlpe.check(frame(episodes), smoothing="none")
    assert (checked.verdict, checked.clear_gaps) == ("doubtful", 0)


def test_skewed_returns_in_thousands_of_states_raise_no_alarm():
    rng = np.random.default_rng(0)
    steps = pl.DataFrame(
        {"state": np.repeat(np.arange(2000), 30), "reward": rng.exponential(size=60_000) ** 2}
    )
    starts = steps.with_columns(reward=0.0).with_row_index("episode")
    log = pl.concat([starts, steps.with_columns(state=pl.lit(-1, pl.Int64)).with_row_index("episode")])
    assert rlpe.check(log.sort("episode", maintain_order=True), finished=True).clear_gaps == 0


def test_a_long_log_is_checked_against_the_values_of_all_of_it(monkeypatch):
    monkeypatch.setattr("rlpe_offline.counting.sample.MOST_ROWS", 3000)
    checked = rlpe.check(frame(sample(3000)), gamma=0.9, policy="uniform")
    assert (checked.verdict, said(checked, "used a sample")) == ("passed", True)
    logged = rlpe.evaluate(checked.result, policy="logged").values
    assert np.allclose(checked.monte_carlo.sort("state")["value"], logged["value"])
    assert checked.learning_curve["start_value"][-1] == checked.result.start_value


def test_loose_steps_get_reasons_and_no_numbers():
    steps = {"state": ["a", "a", "b", "b"] * 50, "next_state": ["b", "b", "a", "end"] * 50, "reward": 1}
    checked = rlpe.check(pl.DataFrame(steps))
    assert (checked.markov_p, checked.figures["verdict"]) == (None, "unchecked")
    assert checked.monte_carlo.is_empty()
    assert said(checked, "loose steps")


def test_a_weight_that_changes_within_an_episode_is_not_followed():
    log = frame(sample(100)).with_columns(w=1 + pl.int_range(pl.len()) % 3)
    checked = rlpe.check(log, weight="w")
    assert checked.markov_p is None
    assert said(checked, "--weight changes within an episode")


def test_endless_states_get_no_average():
    episodes = [[*path("ab" * 20), CUT]] * 40 + [path("c")] * 40
    checked = rlpe.check(frame(episodes).with_columns(reward=1))
    assert checked.monte_carlo["state"].to_list() == ["c"]
    assert said(checked, "the start value is not finite")


def test_a_table_that_could_not_be_made_keeps_its_columns():
    loose = pl.DataFrame({"state": ["a", "a", "b"], "next_state": ["b", "b", "c"], "reward": 1})
    made, unmade = rlpe.check(frame(sample(300)), policy="uniform"), rlpe.check(loose)
    assert all(table.is_empty() for table in unmade.tables.values())
    assert [table.schema for table in made.tables.values()] == [
        table.schema for table in unmade.tables.values()
    ]


@pytest.mark.parametrize("run", runs_in(CASES), ids=lambda run: run["log"])
@pytest.mark.filterwarnings("error")
def test_every_tiny_case_can_be_checked_and_explained(run):
    checked = rlpe.check(CASES / run["log"], **as_keywords(run["args"]))
    states = checked.result.values.filter(pl.col("status") != "unseen")["state"]
    for analysis in (checked, *(rlpe.explain(checked.result, of) for of in (None, *states))):
        assert json.loads(strict_json(analysis.summary))["findings"][0] in repr(analysis)


@pytest.mark.skipif(not REAL_LOGS.exists(), reason="the real logs are not here")
def test_the_last_activity_of_a_loan_application_is_not_markov():
    (run,) = (run for run in runs_in(REAL_LOGS) if run["log"].startswith("bpic2012"))
    checked = rlpe.check(REAL_LOGS / run["log"], **as_keywords(run["args"]))
    assert checked.markov_p <= 0.005
    value, model = checked.monte_carlo.filter(state="W_Valideren aanvraag|SCHEDULE")[
        "value", "value_model"
    ].row(0)
    assert (value, model) == pytest.approx((0.76, 0.499), abs=0.015)
    assert not checked.monte_carlo["matters"].any()
    assert checked.figures["history_gain"] > 0.01


def test_findings_are_sentences_with_a_kind():
    checked = rlpe.check(frame(sample(200)))
    kinds = ["verdict", "markov", "monte_carlo", "history", "drift", "learning_curve"]
    assert [finding.kind for finding in checked.findings] == kinds
    printed = json.loads(json.dumps(checked.summary))
    assert printed["finding_kinds"] == kinds
    assert " ".join(printed["findings"]) == " ".join(checked.findings)
    assert [finding.kind for finding in copy.deepcopy(checked.findings)] == kinds


def test_changing_the_figures_leaves_the_record_as_it_was():
    checked = rlpe.check(frame(sample(200)))
    checked.figures["verdict"] = "changed"
    assert checked.verdict == checked.figures["verdict"] == "passed"
    assert list(checked.figures) == ["verdict", "markov_p", "drift_p", "history_gain", "clear_gaps"]
