import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlpe_offline import DataError, evaluate
from rlpe_offline_formats import jsonl
from table_reading import cells, read, steps_of, written


@pytest.fixture(params=["one block", "a block a line"])
def log(request, tmp_path, monkeypatch):
    """Writes lines. Small blocks take the fast reader and the files in scratch."""
    if request.param != "one block":
        monkeypatch.setattr(jsonl, "_FIRST_BLOCK", 4)
        monkeypatch.setattr(jsonl, "_BLOCK", 4)
        monkeypatch.setattr("rlpe_offline_formats.shared.batches.IN_MEMORY_BYTES", 20)
    return lambda *lines: written(tmp_path / "log.jsonl", "\n".join(lines))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1", "2", "0.5", "3"], [1.0, 2.0, 0.5, 3.0]),
        (["7", '"007"', '"NA"', "7.0", "null"], ["7", "007", "NA", "7", None]),
        (["1", "9007199254740993", "9007199254740992"], [1, 9007199254740993, 9007199254740992]),
        (["0.5", "9007199254740993"], ["0.5", "9007199254740993"]),
        (["9007199254740993", "1", "0.5"], ["9007199254740993", "1", "0.5"]),
        (["1", "18446744073709551615", str(10**40 + 1)], ["1", "18446744073709551615", str(10**40 + 1)]),
        (["1", "true", "false"], ["1", "true", "false"]),
        (['"a"', "NaN", '"b"'], ["a", None, "b"]),
        (["1.5", "Infinity"], [1.5, float("inf")]),
        (["null", "null", "3"], [None, None, 3]),
        (['"2024-01-01"', '"2024-01-01 00:00:00"'], ["2024-01-01", "2024-01-01 00:00:00"]),
        (["[1, 2]", "[]", "null", "[0.5, 3]"], [[1.0, 2.0], [], None, [0.5, 3.0]]),
        (["[7]", '["007", null]'], [["7"], ["007", None]]),
        (['{"x": 1}', '"end"', "[2]"], ['{"x":1}', "end", "[2]"]),
        (['"a"', '"b\\ud83d"'], ["a", "b\\ud83d"]),
    ],
)
def test_no_value_is_altered_or_merged(log, values, expected):
    found = cells(log(*(f'{{"v": {value}}}' for value in values)))["v"]
    assert found == expected
    assert list(map(type, found)) == list(map(type, expected))


def test_keys_first_seen_late_are_kept(log):
    path = log(*['{"a": 1, "o": {"x": 1}}'] * 3, '{"a": 2, "o": {"y": {"z": 3}}}', '{"reward": 5}')
    assert cells(path) == {
        "a": [1, 1, 1, 2, None],
        "o.x": [1, 1, 1, None, None],
        "o.y.z": [None, None, None, 3, None],
        "reward": [None, None, None, None, 5],
    }


def test_an_object_as_the_state_is_one_label_and_its_parts(log):
    table = cells(log('{"state": {"x": 1, "y": 2}}', '{"state": {"y": 3, "x": 4}}', '{"state": null}'))
    assert table["state"] == [{"x": 1, "y": 2}, {"x": 4, "y": 3}, None]
    assert table["state.x"] == [1, 4, None]


def test_keys_that_look_like_patterns_or_paths_stay_apart(log):
    table = cells(log('{"*": 1, "^a.*$": 2, "a.b": 3, "a": {"b": 4, "*": 5}, "": 6}'))
    assert sorted(value for [value] in table.values()) == [1, 2, 3, 4, 5, 6]


def test_bad_lines_are_faults_with_their_line_numbers(log):
    path = log(
        '{"a": 1}', '{"a": 2}', "", "oops", "null", '{"a": 3}{"a": 4}', "[" * 500_000, '{"a": 5}', '{"a":'
    )
    assert read(path).select("__line__", "a", "__fault__").rows() == [
        (1, 1, None),
        (2, 2, None),
        (4, None, "not valid JSON"),
        (5, None, "not a JSON object"),
        (6, None, "not valid JSON"),
        (7, None, "nested more than 32 deep"),
        (8, 5, None),
        (9, None, "not valid JSON"),
    ]


def test_a_line_may_be_an_episode(log):
    path = log(
        '{"user": "u", "reward": 9, "steps": [{"state": "a"}, {"state": "b", "at": {"x": 1}}]}',
        '{"user": "v", "reward": 1, "steps": []}',
        "cut",
        '{"user": "u", "reward": 4, "steps": [{"state": "c"}]}',
    )
    table = steps_of(path)
    assert table.select("state", "at.x", "user", "reward", "__line__", "__fault__").rows() == [
        ("a", None, "u", None, 1, None),
        ("b", 1, "u", 9, 1, None),
        (None, None, None, None, 3, "not valid JSON"),
        ("c", None, "u", 4, 4, None),
    ]
    assert table["episode"].rle_id().to_list() == [0, 0, 1, 2]


def test_an_array_called_steps_is_left_alone_if_the_columns_in_use_are_outside_it(log):
    path = log('{"episode": 1, "page": "a", "reward": 1, "steps": [{"x": 1}, {"x": 2}]}')
    assert evaluate(path, state="page", smoothing="none").values.select("state", "n").rows() == [("a", 1)]


def test_a_basket_is_not_taken_for_steps(log):
    path = log('{"event": "buy", "items": [{"a": 1, "r": 2}, {"a": 3, "r": 4}]}', '{"event": "go"}')
    assert steps_of(path)["event"].to_list() == ["buy", "go"]
    assert steps_of(path, format_options={"steps": "items"})["a"].to_list() == [1, 3]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\n \n"])
def test_encodings_and_line_ends_make_no_difference(tmp_path, encoding, end):
    text = f'{{"state": "café crème"}}{end}{{"state": "thé"}}{end}'
    assert cells(written(tmp_path / "log.json", text.encode(encoding))) == {"state": ["café crème", "thé"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "no records"),
        ("a,b\n1,2\n", "Line 1 is not valid JSON"),
        ('{"a":' * 40 + "1" + "}" * 40, "nested more than 32"),
        (json.dumps(dict.fromkeys(map(str, range(3000)))), "more than 2,000 different keys"),
    ],
    ids=["empty", "csv", "deep", "wide"],
)
def test_refusals_name_the_cause(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read(written(tmp_path / "log.jsonl", text))


def test_an_overlong_line_is_refused(log, monkeypatch):
    monkeypatch.setattr(jsonl, "LONGEST_LINE", 1 << 20)
    with pytest.raises(DataError, match="longer than 1 MB"):
        read(log('{"a": "' + "x" * (3 << 20) + '"}'))


def test_an_object_keyed_by_data_stays_one_column(tmp_path):
    lines = (json.dumps({"state": "a", "cart": {f"item{i}": 1}}) for i in range(2500))
    table = read(written(tmp_path / "log.jsonl", "\n".join(lines)))
    assert table.columns == ["state", "cart", "__line__"]


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("a07 ", max_size=2)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("xy*"), inner),
    max_leaves=6,
)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(values, min_size=1, max_size=5))
def test_any_values_give_a_row_each_however_they_are_batched(tmp_path_factory, items):
    path = written(
        tmp_path_factory.getbasetemp() / "any.jsonl",
        "\n".join(json.dumps({"i": i, "v": item}) for i, item in enumerate(items)),
    )
    whole = read(path, steps="none")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsonl, "_FIRST_BLOCK", 4)
        patch.setattr(jsonl, "_BLOCK", 4)
        pieces = read(path, steps="none")
    assert whole["i"].to_list() == pieces["i"].to_list() == list(range(len(items)))
    if not any(isinstance(item, list | dict) for item in items):
        assert whole.select(pl.col("v")).equals(pieces.select("v"))
