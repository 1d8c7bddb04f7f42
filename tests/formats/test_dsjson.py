import gc
import json
from pathlib import Path

import polars as pl
import pytest

import rlpe_offline as rlpe
from formats.rl_logs import decision, read, write_lines
from rlpe_offline import DataError
from rlpe_offline_formats import dsjson

REAL = Path(__file__).parents[3] / "shared" / "logs" / "more" / "dsjson_cb.json"


def events(folder, *lines):
    return read(dsjson, write_lines(folder / "log.json", lines))


def test_a_line_is_a_step_that_earns_minus_its_cost(tmp_path):
    rows = events(tmp_path, decision("sun", 2, -1.5), decision("rain", 0, 0))
    assert rows.select("state", "c.FromUrl.weather", "action", "reward", "propensity").rows() == [
        ("sun", "sun", "juice", 1.5, 0.5),
        ("rain", "rain", "tea", 0, 0.5),
    ]
    assert dsjson.recognises(str(tmp_path / "log.json"))


def test_plain_json_is_not_claimed(tmp_path):
    assert not dsjson.recognises(str(write_lines(tmp_path / "a.json", [{"state": 1, "cost": 2}])))


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        ({"_tag": "a", "i": {"id": "x"}}, {"_tag": "b"}, "a"),
        ({"i": {"constant": 1, "id": "007"}}, {"i": {"id": "7"}}, "007"),
        ({"f": {"size": 2, "hot": True}}, {"f": {"size": 3}}, '{"f": {"hot": true, "size": 2}}'),
    ],
)
def test_an_action_keeps_its_name_wherever_it_is_offered(tmp_path, first, second, name):
    lines = (
        decision(chosen=0, c={"_multi": [first, second]}),
        decision(chosen=1, c={"_multi": [second, first]}),
    )
    assert events(tmp_path, *lines).select("state", "action").rows() == [("all", name)] * 2


def test_without_multi_the_action_is_its_number(tmp_path):
    assert events(tmp_path, {"_label_cost": 1, "_label_Action": 3, "c": {"x": 1}})["action"].to_list() == [
        "3"
    ]


def test_the_state_is_every_feature_even_one_first_seen_late(tmp_path, monkeypatch):
    monkeypatch.setattr("rlpe_offline_formats.shared.arrays.BATCH_BYTES", 4000)
    late = {"u": [{"age": "old"}, {"new": True}], "v": [1, 2.5], "w": [{"k": 1}, {"k": 2}], "_ignored": 1}
    rows = events(tmp_path, *[decision(c={"u": {"age": 30}})] * 3, decision(c=late))
    assert rows["state"][0] == {"u.age": "30"} | dict.fromkeys(["u.new", "v.0", "v.1", "w.0.k", "w.1.k"])
    assert list(rows["state"][3].values()) == ["old", "true", "1", "2.5", "1", "2"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_skipped_events_are_left_out_and_thinned_ones_weigh_more(tmp_path, encoding):
    lines = [decision(cost=-1), decision(cost=-2, _skipLearn=True), decision(cost=-3, pdrop=0.75)]
    path = tmp_path / "log.json"
    path.write_text("\r\n".join(map(json.dumps, lines)), encoding=encoding, newline="")
    assert dsjson.recognises(str(path))
    assert read(dsjson, path).select("reward", "survey_weight").rows() == [(1, 1), (3, 4)]
    hints = dsjson.hints(str(path))
    assert hints["survey_weight"] == "survey_weight"
    assert "_skipLearn" in rlpe.evaluate(path).summary["notes"][0]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (json.dumps(decision())[:-9], "not one whole JSON object"),
        ('{"EventId": "e"}', "no _label_cost"),
        ('{"_label_cost": 1}', "no _labelIndex"),
        (json.dumps(decision(chosen=3)), "not in _multi"),
        (json.dumps(decision(chosen=-1)), "not in _multi"),
        (json.dumps(decision(cost="free")), "wrong type"),
        (json.dumps(decision(c={"_multi": 3})), "wrong type"),
        (json.dumps(decision(pdrop=1)), "pdrop"),
        ('{"c": {"a": ' + "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_line_is_a_fault_with_its_number(tmp_path, line, cause):
    (tmp_path / "log.json").write_text(f"{json.dumps(decision())}\n\n{line}\n{json.dumps(decision())}")
    rows = read(dsjson, tmp_path / "log.json")
    assert rows.select("__line__", "reward").rows() == [(1, 1), (3, None), (4, 1)]
    assert cause in rows["__fault__"][1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"_outcomes": [{"_label_cost": 0, "_a": [0], "_p": [1]}], "c": {}}, "several slots"),
        ({"_label_ca": {"cost": 1, "pdf_value": 1, "action": 0.5}, "c": {}}, "continuous action"),
        (decision(c={"a": json.loads("[" * 40 + "]" * 40)}), "nests over 32 deep"),
        ([decision()], "one JSON array"),
        (decision(c={"embedding": [0] * 1001}), "over 1,000 features"),
        (decision(EventId="x" * (16 << 20)), "Line 1 is over 16 MiB"),
    ],
)
def test_other_kinds_of_log_and_those_past_a_limit_are_refused(tmp_path, line, message):
    with pytest.raises(DataError, match=message):
        events(tmp_path, line)
    assert dsjson.recognises(str(tmp_path / "log.json"))


@pytest.mark.skipif(not REAL.exists(), reason="the real logs are absent")
def test_a_log_written_by_vowpal_wabbit_is_read(tmp_path):
    lines = [json.loads(line) for line in REAL.read_text().splitlines()]
    rows = dsjson.scan(str(REAL), scratch=tmp_path).collect()
    assert len(rows) == 23
    assert rows.select(
        pl.col("state").name.map_fields(lambda name: name.removeprefix("FromUrl.")), "action", "reward"
    ).rows() == [
        (line["c"]["FromUrl"][0], line["c"]["_multi"][line["a"][0] - 1]["_tag"], -line["_label_cost"])
        for line in lines
    ]


def test_the_garbage_collector_runs_again_after_a_refusal(tmp_path):
    with pytest.raises(DataError, match="several slots"):
        events(tmp_path, {"_outcomes": [1]})
    assert gc.isenabled()


def test_checkpoints_and_lone_rewards_are_passed_over(tmp_path):
    checkpoint, reward = [{"Offset": "0", "Partition": "0"}], {"RewardValue": 1, "EventId": "z"}
    decisions = [decision(), decision("rain", 1) | {"RewardValue": 1}]
    path = write_lines(tmp_path / "a.json", [checkpoint, decisions[0], reward, checkpoint, decisions[1]])
    assert read(dsjson, path).select("__line__", "__fault__").rows() == [(2, None), (5, None)]
    assert "no decision" in rlpe.evaluate(path).summary["notes"][0]
    hidden = write_lines(tmp_path / "b.json", [decisions[0], decisions])
    assert read(dsjson, hidden)["__fault__"].is_null().to_list() == [True, False]
