import random
from datetime import datetime, timedelta

import polars as pl
import pytest

import rlpe_offline as rlpe
from analysis.episodes import CUT, by_state, frame, path, said, sample, total, two_kinds
from known_answers import REAL_LOGS


def added(credit):
    return dict(credit.credits.select("group", "added").rows())


@pytest.mark.parametrize("episodes", [sample(60), two_kinds(300)], ids=["markov", "corrected"])
def test_value_added_sums_to_the_return_less_the_first_value(episodes):
    credit = rlpe.credit(frame(episodes), by="episode")
    value = by_state(credit.result.values, "value")
    assert added(credit) == pytest.approx(
        {number: total(episode) - value[episode[0][0]] for number, episode in enumerate(episodes)}
    )


def test_a_row_counts_for_its_own_group_by_the_corrected_values():
    log = frame(two_kinds(400), kind=range(400)).with_columns(player=pl.int_range(pl.len()) % 7)
    credit = rlpe.credit(log, by="player", gamma=0.9)
    value = pl.col("state").replace_strict(by_state(credit.result.values, "value"))
    gain = pl.col("reward") + 0.9 * value.shift(-1, fill_value=0).over("episode") - value
    expected = log.with_columns(gain=gain).group_by("player").agg(pl.sum("gain"))
    assert credit.result.corrected.applied
    assert added(credit) == pytest.approx(dict(expected.rows()))
    assert credit.credits["n"].sum() == log.height


@pytest.mark.parametrize("route", ["batches", "shuffled", "no ids", "repeated", "next states"])
def test_every_way_to_read_a_log_gives_the_same_credit(route, tmp_path):
    log = frame(sample(2000)).with_row_index("step").with_columns(player=(pl.col("step") % 50).cast(str))
    other, options = log, {"memory": "4MB"}
    if route == "shuffled":
        other = log.sample(fraction=1, shuffle=True, seed=0)
    elif route == "no ids":
        other = log.drop("episode").reverse()
    elif route == "repeated":
        other, options = pl.concat([log, log]), {"duplicates": "drop"}
    elif route == "next states":
        ahead = pl.col("state").shift(-1).over("episode").fill_null("out")
        other = log.with_columns(next_state=ahead).drop("terminated")
    other.write_csv(tmp_path / "log.csv")
    credit = rlpe.credit(
        tmp_path / "log.csv", by="player", smoothing="none", rows=tmp_path / "r.csv", **options
    )
    assert added(credit) == pytest.approx(added(rlpe.credit(log, by="player", smoothing="none")))
    assert pl.read_csv(tmp_path / "r.csv")["step"].sort().equals(log["step"])


@pytest.mark.parametrize("options", [{"history": 2}, {"state": ["state", "half"]}, {"state": "x", "bins": 3}])
def test_any_kind_of_state_finds_its_value(options):
    log = frame(sample(200)).with_columns(
        half=pl.int_range(pl.len()) % 2 * 1.0, x=pl.int_range(pl.len()).sin()
    )
    credit = rlpe.credit(log, by="action", smoothing="none", **options)
    assert credit.credits["n"].sum() == log.height
    assert credit.total == pytest.approx(0, abs=1e-5)


def test_the_second_pass_reads_the_log_as_its_evidence_settled(tmp_path):
    gaps = pl.when(pl.int_range(pl.len()) % 50 > 0).then(
        pl.col("state").replace_strict({"a": 1, "b": 2, "c": 3})
    )
    log = frame(sample(100)).with_columns(state=gaps)
    log.write_csv(tmp_path / "log.csv", null_value="NULL")
    assert added(rlpe.credit(tmp_path / "log.csv", by="action")) == pytest.approx(
        added(rlpe.credit(log, by="action"))
    )


def test_a_store_gives_the_credit_of_its_files(tmp_path):
    frame(sample(50)).write_csv(tmp_path / "log.csv")
    rlpe.ingest(tmp_path / "log.csv", tmp_path / "store")
    stored, plain = (
        rlpe.credit(tmp_path / name, by="action", rows=tmp_path / f"{name}.csv")
        for name in ("store", "log.csv")
    )
    assert added(stored) == pytest.approx(added(plain))
    assert pl.read_csv(tmp_path / "store.csv").columns == pl.read_csv(tmp_path / "log.csv.csv").columns


def test_a_path_counts_for_the_group_of_its_row():
    log = pl.DataFrame(
        {"path": ["a > b", "a"], "total_conversions": [3, 0], "total_null": [1, 2], "team": ["x", "y"]}
    )
    assert added(rlpe.credit(log, by="team", smoothing="none")) == pytest.approx({"x": 1, "y": -1})


def test_a_weight_counts_as_so_many_rows():
    episodes = sample(40)
    weighted = rlpe.credit(frame(episodes, times=[3] * 40), by="action", weight="times", smoothing="none")
    repeated = rlpe.credit(frame(episodes * 3), by="action", smoothing="none")
    assert weighted.credits.drop("group").to_numpy() == pytest.approx(
        repeated.credits.drop("group").to_numpy()
    )


def test_a_discount_in_time_goes_by_each_rows_own_wait():
    begin = datetime(2020, 1, 1)
    rows = [
        (case, state, begin + timedelta(days=days * at), float(at), f"waited {days}")
        for case, days in enumerate((1, 2))
        for at, state in enumerate("ab")
    ]
    log = pl.DataFrame(rows, ["episode", "state", "time", "reward", "who"], orient="row")
    credit = rlpe.credit(log, by="who", discount="100%/day", smoothing="none")
    assert added(credit) == pytest.approx({"waited 1": 0.5 - 0.375, "waited 2": 0.25 - 0.375})


def test_cut_steps_are_left_out_and_said():
    log = frame([path("ab", 1), [*path("ab"), CUT]])
    credit = rlpe.credit(log, by="state")
    assert dict(credit.credits.select("group", "n").rows()) == {"a": 2, "b": 1}
    assert said(credit, "1 cut step")


def test_intervals_cover_what_players_truly_add():
    """Passers always move from a to b, so only the values' errors move their sums. All shooters are alike."""
    covered = {"pass": [], "shot": []}
    for seed in range(30):
        rng, rows = random.Random(seed), []
        for episode in range(300):
            passes = episode % 2
            rows += [(episode, "a", 0, "passer")] * passes
            state = "b" if passes else "a"
            rows.append(
                (episode, state, int(rng.random() < (0.5 if passes else 0.1)), f"{rng.randrange(20)}")
            )
        log = pl.DataFrame(rows, ["episode", "state", "reward", "player"], orient="row")
        shots = dict(log.filter(state="a").group_by("player").len().rows())
        for player, _, low, high, n in rlpe.credit(log, by="player").credits.rows():
            truth = n * (0.5 - 0.3) if player == "passer" else shots.get(player, 0) * (0.1 - 0.3)
            covered["pass" if player == "passer" else "shot"].append(low <= truth <= high)
    assert min(sum(hits) / len(hits) for hits in covered.values()) >= 0.9


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_rows_are_written_with_their_own_cells_and_figures(name, tmp_path):
    log = frame([path("ab", 4), path("a")], value=["=1+1", "x"])
    rlpe.credit(log, rows=tmp_path / name, smoothing="none")
    rows = (pl.read_csv if name.endswith("csv") else pl.read_parquet)(tmp_path / name)
    figures = rows.select("row", "state", pl.col("value_rlpe", "next_value", "added").round(9))
    assert figures.rows() == [(1, "a", 2, 4, 2), (2, "b", 4, 0, 0), (3, "a", 2, 0, -2)]
    assert rows["value"][0] == ("'=1+1" if name.endswith("csv") else "=1+1")
    with pytest.raises(rlpe.DataError, match="exists"):
        rlpe.credit(log, rows=tmp_path / name)


def test_what_cannot_be_credited_is_refused():
    log = frame(sample(20))
    with pytest.raises(rlpe.UsageError, match="horizon"):
        rlpe.credit(log, by="action", horizon=3)
    with pytest.raises(rlpe.UsageError, match="rows"):
        rlpe.credit(rlpe.evaluate(log), by="action")
    with pytest.raises(rlpe.DataError, match="sum to 0"):
        rlpe.credit(frame([path("ab")]))
    with pytest.raises(rlpe.UsageError, match="so many states"):
        rlpe.credit(frame([path(range(5000), 1)]), horizon=5000)


def test_shares_by_hand():
    credit = rlpe.credit(frame([path("ab", 1), path("a"), path("c", 1), path("c")]), smoothing="none")
    assert by_state(credit.credits, "share") == pytest.approx(dict.fromkeys("abc", 1 / 3))
    assert credit.credits["earned"].sum() == pytest.approx(2)


@pytest.mark.skipif(not REAL_LOGS.exists(), reason="needs the real logs")
def test_the_channels_shares_follow_their_removal_effects():
    credits = rlpe.credit(REAL_LOGS / "channels" / "Data.csv", smoothing="none").credits
    share, effects = by_state(credits, "share"), {"alpha": 0.558399, "iota": 0.405835, "eta": 0.349026}
    assert sum(share.values()) == pytest.approx(1)
    for channel, effect in effects.items():
        assert share[channel] * credits["removal_effect"].sum() == pytest.approx(effect, abs=1e-6)


@pytest.mark.parametrize("by", [None, "action"])
def test_the_chart_names_each_one_credited(by):
    credit = rlpe.credit(frame(sample(50)), by=by)
    drawn = credit.result.plot.credit(credit).to_json()
    assert all(f'"name": "{name}"' in drawn for name in credit.credits.to_series())
