import json

import pandas as pd
import pytest

from known_answers import values_of
from rlpe_offline import DataError
from table_reading import cells, read, steps_of, written

STEPS = [{"state": "007", "reward": 1}, {"state": "7", "reward": 0.5}]
TABLE = {"state": ["007", "7"], "reward": [1.0, 0.5]}


@pytest.fixture
def log(tmp_path):
    return lambda document, name="log.json", **style: written(tmp_path / name, json.dumps(document, **style))


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize(
    "document",
    [STEPS, {"data": STEPS}, {"meta": {"links": [{"href": "x"}]}, "result": {"rows": STEPS}, "n": 2}, TABLE],
)
def test_the_array_is_found(log, document, indent):
    assert cells(log(document, indent=indent)) == TABLE


@pytest.mark.parametrize("orient", ["records", "columns", "split", "index", "table"])
def test_what_pandas_writes_is_read(tmp_path, orient):
    pd.DataFrame(TABLE).to_json(tmp_path / "log.json", orient=orient)
    assert read(tmp_path / "log.json").select("state", "reward").to_dict(as_series=False) == TABLE


def test_what_jq_prints_is_read(tmp_path):
    text = "\n".join(json.dumps(step, indent=2) for step in STEPS)
    assert cells(written(tmp_path / "log.jsonl", text)) == TABLE


def test_two_possible_arrays_are_a_question(log):
    path = log({"train": STEPS, "test": STEPS[:1]})
    with pytest.raises(DataError, match=r"'train' or 'test'.*-O records"):
        read(path)
    assert cells(path, records="test")["state"] == ["007"]
    with pytest.raises(DataError, match="Did you mean 'train'"):
        read(path, records="trian")


def test_episodes_keep_their_ids_and_give_their_flags_to_the_last_step(log):
    episodes = [{"episode_id": n, "truncated": n == 2, "reward": 1.5, "events": STEPS} for n in (1, 2)]
    assert steps_of(log({"episodes": episodes})).to_dict(as_series=False) == {
        "state": ["007", "7"] * 2,
        "reward": [1.0, 0.5] * 2,
        "episode_id": [1, 1, 2, 2],
        "truncated": [None, False, None, True],
        "episode.reward": [1.5] * 4,
    }


def test_episodes_without_ids_stay_apart_across_files(log):
    files = [log([STEPS, STEPS], "a.json"), log({"steps": STEPS[:1]}, "b.json")]
    assert values_of(files) == pytest.approx({"007": 1 + 0.5 * 2 / 3, "7": 0.5})


@pytest.mark.parametrize("indent", [None, 2])
def test_late_keys_and_types_are_kept(log, monkeypatch, indent):
    monkeypatch.setattr("rlpe_offline_formats.json._BATCH_BYTES", 1)
    records = [{"a": 1}, {"a": 2}, {"a": 0.5}, {"a": 2**53 + 1}, {"a": 3, "b": "x"}, {"b": "y"}]
    assert cells(log(records, indent=indent)) == {
        "a": ["1", "2", "0.5", str(2**53 + 1), "3", None],
        "b": [None, None, None, None, "x", "y"],
    }


def test_nan_as_python_writes_it_is_empty(log):
    assert cells(log([{"state": "NaN", "reward": float("nan")}, {"state": float("nan"), "reward": 1}])) == {
        "state": ["NaN", None],
        "reward": [None, 1],
    }


def test_a_member_that_is_no_object_is_a_fault(log):
    assert cells(log([STEPS[0], 3]))["__fault__"] == [None, "not a JSON object"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings_make_no_difference(tmp_path, encoding):
    path = written(tmp_path / "log.json", '[{"state": "café crème"}]'.encode(encoding))
    assert cells(path) == {"state": ["café crème"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("[]", "no records"),
        ("3", "single value"),
        ("[[1, 2], [3, 4]]", "no objects"),
        ('[{"a": 1},\n {"a": ', "cut short at line 2"),
        ('[{"a": 1},\n {"a": 2,}]', "not valid JSON.* line 2"),
        ('{"state": [1, 2, 3], "step": [1, 2]}', "state 3, step 2"),
        ('[{"a":' * 100_000, "nested more than"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_the_cause(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read(written(tmp_path / "log.json", text))


ARRAYS = {"observations": ["a", "b", "a"], "rewards": [1, 2, 5], "terminals": [False, True, True]}
EPISODES = [{"obs": ["a", "b"], "reward": [1, 2]}, {"obs": ["a"], "reward": [5]}]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ARRAYS),
        json.dumps({"env": "maze", "seed": 3, "bounds": [0, 1]} | ARRAYS),
        json.dumps({"meta": {"seed": 3}, "data": ARRAYS}),
        json.dumps(ARRAYS | {"infos": [{"lives": 1}] * 3}),
        json.dumps(ARRAYS | {"observations": [{"room": room} for room in "aba"]}),
        json.dumps(EPISODES),
        json.dumps({"episodes": EPISODES}),
        "\n".join(map(json.dumps, EPISODES)),
        json.dumps([episode | {"obs": [*episode["obs"], "end"], "done": True} for episode in EPISODES]),
    ],
)
def test_a_dict_of_arrays_holds_steps(tmp_path, text):
    values = values_of(written(tmp_path / "log.json", text))
    assert (values["a"], values["b"]) == (4, 2)


@pytest.mark.parametrize("odd", [{"obs": ["a", "b", "c"], "reward": [1]}, {"obs": ["a"]}])
def test_arrays_that_do_not_line_up_are_refused(tmp_path, odd):
    with pytest.raises(DataError, match="do not fit"):
        values_of(written(tmp_path / "log.json", json.dumps([*EPISODES, odd])))


def test_a_vector_with_one_reward_is_one_step(tmp_path):
    assert cells(written(tmp_path / "log.json", '[{"obs": [1, 2], "reward": 1}]')) == {
        "obs": [[1, 2]],
        "reward": [1],
    }


PAGES = [{"page": "home", "paid": 1, "at": {"x": 2}}, {"page": "buy", "paid": 2, "at": {"x": 4}}]
USERS = [{"country": "fr", "session_id": 1, "time": 0}]


@pytest.mark.parametrize("where", [None, "country = 'fr'", "country = 'fr' and paid > 0"])
@pytest.mark.parametrize(
    "document",
    [
        [{"country": "fr", "visits": PAGES}],
        [{"country": "fr", "session_id": 1, "time": 0, "log": {"visits": PAGES}, "tags": [{"a": 1, "r": 2}]}],
        [{"country": "fr", "sessions": [{"visits": PAGES}, {"visits": []}, {"visits": PAGES}]}],
        [{"country": "fr", "event": "x", "trips": [{"events": PAGES}]}, {"country": "fr", "trips": []}],
        {"users": USERS, "data": {"trips": [{"country": "fr", "visits": PAGES}]}},
    ],
)
def test_the_array_with_the_named_column_is_found(log, document, where):
    for reward in ("paid", '"at.x" / 2'):
        assert values_of(log(document), state="page", reward=reward, where=where) == {"home": 3, "buy": 2}


def test_an_episodes_own_column_is_paid_once_but_scales_every_step(log):
    path = log([{"price": 10, "visits": PAGES}])
    assert values_of(path, state="page", reward="price") == {"home": 10, "buy": 10}
    assert values_of(path, state="page", reward="price * paid") == {"home": 30, "buy": 20}


def test_pieces_of_one_episode_follow_each_other(log):
    pieces = [[{"state": state, "reward": 1} for state in states] for states in ("ab", "cd")]
    path = log([{"episode": 1, "steps": steps} for steps in pieces])
    assert values_of(path) == {"a": 4, "b": 3, "c": 2, "d": 1}


def test_two_lists_of_steps_are_a_question(log):
    path = log([{"ours": STEPS, "theirs": STEPS[1:]}])
    with pytest.raises(DataError, match="log.json: The steps could be 'ours' or 'theirs'.*-O steps"):
        values_of(path)
    assert values_of(path, format_options={"steps": "theirs"}) == {"7": 0.5}
