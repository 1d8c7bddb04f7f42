import json
import pickle
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import pytest

from formats.rl_logs import (
    LIMIT,
    expected_steps,
    lengths_of,
    msgpack_numpy,
    packed,
    packed_bytes,
    read,
    rllib_batches,
    rllib_columns,
    rllib_items,
    rllib_rows,
    steps_of,
    walks,
    without,
    write_lines,
    write_recording,
)
from rlpe_offline import DataError
from rlpe_offline_formats import rllib

REAL = Path(__file__).parents[3] / "shared" / "logs" / "more" / "rllib_batches.json"
EPISODES = walks(vectors=True)
STEPS = expected_steps(EPISODES)
COLUMNS = rllib_columns(EPISODES)
OLD_COLUMNS = without(COLUMNS, "terminateds", "truncateds") | {
    "dones": COLUMNS["terminateds"] | COLUMNS["truncateds"]
}
FIRST = next(rllib_batches(COLUMNS))


def from_json(folder, batches, **options):
    return read(rllib, write_lines(folder / "output.json", batches), **options)


def from_parquet(folder, rows, **options):
    rows.write_parquet(folder / "a.parquet")
    assert rllib.recognises(str(folder / "a.parquet"))
    return read(rllib, folder / "a.parquet", **options)


@pytest.mark.parametrize("pack", [(), ("obs", "new_obs"), ("obs", "actions", "rewards", "eps_id")])
@pytest.mark.parametrize("batch_bytes", [1, 1 << 20])
def test_batches_that_cut_across_episodes_give_the_steps_written(tmp_path, monkeypatch, pack, batch_bytes):
    monkeypatch.setattr("rlpe_offline_formats.shared.arrays.BATCH_BYTES", batch_bytes)
    steps = from_json(tmp_path, rllib_batches(COLUMNS, pack=pack))
    assert steps_of(steps) == STEPS
    assert lengths_of(steps) == [len(episode) for episode in EPISODES]
    assert steps["propensity"].to_numpy() == pytest.approx(0.25)
    assert rllib.recognises(str(tmp_path / "output.json"))
    assert rllib.hints(str(tmp_path / "output.json")) == {"propensity": "propensity"}


def test_batches_with_sorted_keys_are_recognised(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(FIRST, sort_keys=True))
    assert rllib.recognises(str(tmp_path / "a.json"))


def test_plain_logs_are_not_claimed(tmp_path):
    rows = pl.DataFrame({"eps_id": [1], "obs": [1], "rewards": [1.0], "item": ["SampleBatch"]})
    rows.write_parquet(tmp_path / "a.parquet")
    rows.write_ndjson(tmp_path / "a.json")
    assert not any(rllib.recognises(str(tmp_path / name)) for name in ("", "a.parquet", "a.json"))


@pytest.mark.parametrize("missing", [(), ("t",), ("t", "eps_id")])
def test_dones_that_pile_up_are_questioned(tmp_path, missing):
    batches = list(rllib_batches(without(OLD_COLUMNS, *missing)))
    with pytest.raises(DataError, match=f"'dones' does not tell.*--step-limit {LIMIT}"):
        from_json(tmp_path, batches)
    assert steps_of(from_json(tmp_path, batches, step_limit=LIMIT)) == STEPS


def test_gyms_mark_in_infos_tells_cuts_from_endings(tmp_path):
    infos = np.array([{"TimeLimit.truncated": True} if cut else {} for cut in COLUMNS["truncateds"]])
    assert steps_of(from_json(tmp_path, rllib_batches(OLD_COLUMNS | {"infos": infos}, size=7))) == STEPS


def test_an_episode_recorded_from_its_middle_is_no_start_and_its_limit_goes_by_t(tmp_path):
    late = {name: array[OLD_COLUMNS["t"] > 1] for name, array in OLD_COLUMNS.items()}
    steps = from_json(tmp_path, rllib_batches(late), step_limit=LIMIT)
    assert not steps["__start__"].any()
    assert steps["truncated"].sum() == COLUMNS["truncateds"].sum()


def test_agents_have_episodes_of_their_own_and_policies_are_not_mixed(tmp_path):
    pair = {name: np.repeat(array, 2, axis=0) for name, array in COLUMNS.items()}
    pair["agent_index"] = np.tile([0, 1], len(STEPS))
    lines = [
        {"type": "MultiAgentBatch", "count": 25, "policy_batches": {"hunters": hunters, "prey": prey}}
        for hunters, prey in zip(rllib_batches(pair, 50), rllib_batches(COLUMNS, pack=["obs"]), strict=True)
    ]
    for policy in None, "hunter":
        with pytest.raises(DataError, match=r"hunters, prey\. Choose one with -O policy"):
            from_json(tmp_path, lines, policy=policy)
    assert steps_of(from_json(tmp_path, lines, policy="prey")) == STEPS
    assert lengths_of(from_json(tmp_path, lines, policy="hunters")) == [
        len(e) for e in EPISODES for _ in "ab"
    ]


def test_nan_and_infinity_as_python_writes_them_are_read(tmp_path):
    batch = FIRST | {"action_dist_inputs": [[-np.inf]] * 25, "rewards": [np.nan, np.inf] + [1] * 23}
    np.testing.assert_equal(from_json(tmp_path, [batch])["reward"].to_list(), batch["rewards"])


def test_dict_observations_become_parts(tmp_path):
    batch = FIRST | {"obs": {"z": list(range(25)), "a": {"b": [[1, 2]] * 25}}}
    assert from_json(tmp_path, [batch])["state"][3] == {"a_b_0": 1, "a_b_1": 2, "z": 3}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (json.dumps(FIRST)[:-40], "not one whole JSON object"),
        ("[" * 100_000, "JSON nested too deeply"),
        ("[1]", "not an RLlib batch"),
        ('{"policy_batches": 3}', "not an RLlib batch"),
        ('{"type": "SampleBatch"}', "a batch without obs or rewards"),
    ],
)
def test_a_bad_line_is_a_fault_with_its_number(tmp_path, line, cause):
    (tmp_path / "a.json").write_text(f"{json.dumps(FIRST)}\n\n{line}\n")
    steps = read(rllib, tmp_path / "a.json")
    assert steps.drop_nulls("__fault__").select("__line__", "__fault__").rows() == [(3, cause)]
    assert steps_of(steps[:25]) == STEPS[:25]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actions": [0] * 24}, "Line 2: actions has 24 rows where 25"),
        ({"obs": [[1], [1, 2]]}, "Line 2: obs is not a list of numbers"),
        ({"obs": [[1, 2]] * 25}, "changes its shape"),
        ({"obs": packed(np.zeros((25, 84, 84), "u1"))}, "84 × 84 numbers"),
        ({"obs": packed(np.zeros((25, 3)))[:-24]}, "cut or damaged"),
        ({"rewards": ["x"] * 25}, "changes its shape or type"),
        ({"t": ["x"] * 25}, "t must hold one number"),
        ({"obs": "é"}, "cut or damaged"),
        ({"terminateds": [0.5] * 25}, "only 0 and 1"),
    ],
)
def test_a_batch_that_makes_no_sense_is_refused(tmp_path, change, message):
    with pytest.raises(DataError, match=message):
        from_json(tmp_path, [FIRST, FIRST | change])


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("rlpe_offline_formats.rllib.batches.MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(DataError, match="Line 1 is over 1 MiB"):
        from_json(tmp_path, [FIRST | {"infos": "x" * (1 << 20)}])


@pytest.mark.parametrize("protocol", [3, 4, 5])
@pytest.mark.parametrize("kind", ["<f4", ">f8", "i1", "u2", "bool"])
@pytest.mark.parametrize("order", "CF")
def test_packed_arrays_of_any_numeric_type_and_order_are_read(tmp_path, protocol, kind, order):
    arrays = np.random.default_rng(0).integers(0, 3, (2, 25, 2, 3)).astype(kind)
    lines = [FIRST | {"obs": packed(np.array(array, order=order), protocol)} for array in arrays]
    assert from_json(tmp_path, lines)["state"].to_list() == arrays.reshape(50, 6).tolist()
    texts = [packed(np.array(row, order=order), protocol) for row in arrays[0]]
    rows = rllib_rows(EPISODES)[:25].with_columns(obs=pl.Series(texts), new_obs=pl.Series(texts))
    assert from_parquet(tmp_path, rows)["state"].to_list() == arrays[0].reshape(25, 6).tolist()


class Touch:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: np.array([x] * 25), lambda x: {"a": x}])
def test_no_other_pickle_is_run(tmp_path, wrap):
    with pytest.raises(DataError, match="loading any other pickle can run code"):
        from_json(tmp_path, [FIRST | {"obs": packed(wrap(Touch(tmp_path / "ran")))}])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "blob",
    [
        b"",
        pickle.dumps(3),
        pickle.dumps(np.array(["a"] * 25)),
        b"\x80\x05Nr\xff\xff\xff\x7f.",  # a memo of 32 GB
        b"\x80\x05\x96\xff\xff\xff\xff\xff\x00\x00\x00.",  # a terabyte of bytes
        b"\x80\x05\x95\xff\xff\xff\xff\xff\x00\x00\x00N.",  # a frame as long
        b"\x80\x03cnumpy\nndarray\nJ\xff\xff\xff\x7f\x85R.",
        b"\x80\x03cnumpy\nload\nX\x01\x00\x00\x00x\x85R.",
    ],
)
def test_a_pickle_that_is_no_array_of_numbers_is_refused(tmp_path, blob):
    with pytest.raises(DataError, match="Only numpy arrays of numbers"):
        from_json(tmp_path, [FIRST | {"obs": packed_bytes(blob)}])


@pytest.mark.parametrize("rows_of", [rllib_rows, rllib_items])
@pytest.mark.parametrize("vectors", [False, True])
def test_parquet_gives_the_steps_written(tmp_path, rows_of, vectors):
    episodes = walks(vectors=vectors)
    steps = from_parquet(tmp_path, rows_of(episodes))
    assert steps_of(steps) == expected_steps(episodes)
    assert lengths_of(steps) == [len(episode) for episode in episodes]
    assert steps["propensity"].to_numpy() == pytest.approx(0.25)


@pytest.mark.parametrize("rows_of", [rllib_rows, rllib_items])
def test_propensities_are_suggested_only_where_they_were_recorded(tmp_path, rows_of):
    assert "propensity" in rllib.hints(str(write_recording(tmp_path / "a", [rows_of(EPISODES)])))
    bare = (
        rllib_rows(EPISODES).drop("action_logp")
        if rows_of is rllib_rows
        else pl.DataFrame({"item": [item()]})
    )
    assert "propensity" not in rllib.hints(str(write_recording(tmp_path / "b", [bare])))


def test_text_ids_stay_as_written(tmp_path):
    batch = FIRST | {"eps_id": ["007"] * 20 + ["7"] * 5}
    assert from_json(tmp_path, [batch])["episode"].to_list() == batch["eps_id"]


def test_batches_saved_as_parquet_are_read(tmp_path):
    assert steps_of(from_parquet(tmp_path, pl.DataFrame(rllib_batches(COLUMNS, pack=["obs"])))) == STEPS


def test_rays_tensor_columns_are_read_and_its_pickled_ones_refused(tmp_path):
    def wrapped(kind, values):
        column = pl.Series(values)
        return rllib_rows(EPISODES).with_columns(obs=column.ext.to(pl.Extension(kind, column.dtype)))

    assert (
        steps_of(from_parquet(tmp_path, wrapped("ray.data.arrow_tensor_v2", COLUMNS["obs"].tolist())))
        == STEPS
    )
    with pytest.raises(DataError, match="obs holds pickles"):
        from_parquet(tmp_path, wrapped("ray.data.arrow_pickled_object", [b"."] * len(STEPS)))


def test_pieces_of_an_episode_are_numbered_from_where_they_start(tmp_path):
    longest = max(EPISODES, key=len)
    steps = from_parquet(tmp_path, rllib_items([longest])[1:])
    assert steps["step"].to_list() == list(range(5, LIMIT))
    assert steps_of(steps) == expected_steps([longest])[5:]
    assert not steps["__start__"].any()


def test_nested_observations_of_episodes_become_parts(tmp_path):
    items = rllib_items(EPISODES[:1], split=lambda o: {"z": o[:2], "a": (int(o[0]), o[2])})
    x, y, z = EPISODES[0].observations[0]
    assert from_parquet(tmp_path, items)["state"][0] == {"a_0": x, "a_1": z, "z_0": x, "z_1": y}


def item(**changes):
    arrays = {"observations": np.arange(3), "actions": np.array([5, 6]), "rewards": np.array([0.5, 1])}
    state = {name: {"data": data} for name, data in (arrays | changes).items()}
    state |= {"id_": "a", "is_terminated": True, "is_truncated": False}
    return msgspec.msgpack.encode(state, enc_hook=msgpack_numpy)


def test_an_episode_of_whole_arrays_is_read_and_an_empty_one_passed_over(tmp_path):
    items = pl.DataFrame({"item": [item(observations=[0], actions=[], rewards=[]), item()]})
    assert steps_of(from_parquet(tmp_path, items)) == [
        (0, 5, 0.5, False, False, 1),
        (1, 6, 1, True, False, 2),
    ]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (b"\xc1", "no RLlib episode"),
        (None, "no RLlib episode"),
        (b"\x91" * 100_000, "no RLlib episode"),
        (item(observations=[]), "no RLlib episode"),
        (item(observations=np.arange(2)), "has 2 rows where 3"),
        (
            item(observations={b"nd": True, b"type": "<f8", b"shape": [10**12], b"data": b""}),
            "no RLlib episode",
        ),
        (
            item(observations={b"nd": True, b"type": [["", "|O"]], b"kind": b"O", b"data": b"."}),
            "can run code",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_item_that_is_no_episode_is_refused(tmp_path, bad, message):
    with pytest.raises(DataError, match=message):
        from_parquet(tmp_path, pl.DataFrame({"item": [item(), bad]}))


@pytest.mark.parametrize("rows_of", [rllib_rows, rllib_items])
@pytest.mark.parametrize("repeats", [False, True])
def test_a_recording_counts_each_row_once(tmp_path, rows_of, repeats):
    rows = rows_of(EPISODES)
    stops = [2, 4, 50, len(rows)]
    runs = [rows[0 if repeats else start : stop] for start, stop in zip([0, *stops], stops, strict=False)]
    folder = write_recording(tmp_path / "walk", runs + [rows] * repeats)
    assert rllib.recognises(str(folder))
    assert steps_of(read(rllib, folder)) == STEPS


def test_a_folder_that_holds_more_than_a_recording_is_not_claimed(tmp_path):
    folder = write_recording(tmp_path / "walk", [rllib_rows(EPISODES)])
    (folder / "more.csv").touch()
    assert not rllib.recognises(str(folder))


@pytest.mark.skipif(not REAL.exists(), reason="the real logs are absent")
def test_a_batch_written_by_rllib_is_read(tmp_path):
    steps = rllib.scan(str(REAL), scratch=tmp_path).collect()
    assert lengths_of(steps) == [61, 87, 52]
    assert steps["reward"].to_list() == json.loads(REAL.read_text())["rewards"]
    assert steps["__start__"].arg_true().to_list() == [61, 148]
