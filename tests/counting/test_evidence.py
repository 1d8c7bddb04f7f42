"""Each kind of misreading is caught, its remedy gives the clean log's values, and its look-alikes pass."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import polars as pl
import pytest

import rlpe_offline as rlpe
from known_answers import values_of
from rlpe_offline.store import incremental

FUNNEL = ["home", "list", "item", "cart", "pay"]
NEW_YEAR = datetime(2026, 1, 1)


def visits(seed=0, episodes=150):
    """Sessions that go some way down a funnel, one after another."""
    pick, rows = random.Random(seed), []
    for episode in range(episodes):
        for step, state in enumerate(FUNNEL[: pick.randint(1, 5)]):
            when = NEW_YEAR + timedelta(hours=episode, minutes=step)
            rows.append({"episode": episode, "timestamp": when, "state": state, "reward": pick.randint(0, 3)})
    return pl.DataFrame(rows)


def asks(log, about, **options):
    with pytest.raises(rlpe.DataError, match=about):
        rlpe.evaluate(log, **options)


def assert_reads_as(log, clean, **options):
    assert values_of(log, gamma=0.9, **options) == pytest.approx(values_of(clean, gamma=0.9))


def assert_unquestioned(log, **options):
    reading = rlpe.load(log, **options).counts.provenance
    assert reading.rows["used"] == reading.rows["read"]
    assert not reading.notes


# Rows that are not what they seem


@pytest.mark.parametrize("arrange", ["appended", "sorted", "shuffled", "two files"])
def test_overlapping_exports(arrange, tmp_path):
    clean = visits()
    both = pl.concat([clean[:260], clean[200:]])
    clean[:260].write_csv(tmp_path / "a.csv")
    clean[200:].write_csv(tmp_path / "b.csv")
    shuffled = both.sample(fraction=1, shuffle=True, seed=0)
    log = {"appended": both, "sorted": both.sort("timestamp"), "shuffled": shuffled}.get(arrange, tmp_path)
    asks(log, "repeats.*--duplicates drop")
    assert_reads_as(log, clean, duplicates="drop")
    assert rlpe.load(log, duplicates="drop").counts.provenance.rows["repeated"] == 60
    assert_unquestioned(log, duplicates="keep", episode_scope="all")


def test_every_route_asks_alike(tmp_path, monkeypatch):
    monkeypatch.setattr(incremental, "WORTH_KEEPING", 0)
    clean, files, store = visits(episodes=5000), [tmp_path / "a.csv", tmp_path / "b.csv"], tmp_path / "store"
    clean[:12_000].write_csv(files[0])
    clean[11_900:].write_csv(files[1])
    rlpe.ingest(files[0], to=store, episode_scope="all")
    assert_unquestioned(store)
    rlpe.ingest(files[1], to=store)
    with ThreadPoolExecutor(2) as executor:
        for log, route in [
            (files, {}),
            (files, {"memory": "1MB"}),
            (files, {"executor": executor}),
            (store, {}),
        ]:
            asks(log, r"b.csv, row 1: This row repeats .*a.csv, row 11901 ", **route)
            assert_reads_as(log, clean, duplicates="drop", **route)


def test_a_repeated_month_of_a_panel():
    month = pl.datetime(2026, pl.col("month"), 1)
    panel = pl.DataFrame({"episode": range(30)}).join(pl.DataFrame({"month": range(1, 7)}), how="cross")
    panel = panel.with_columns(timestamp=month, state=pl.lit("current"), reward=1)
    asks(pl.concat([panel, panel.filter(month=3)]).sort("episode", "month"), "--duplicates", finished=True)


def test_repeats_without_an_order_or_without_ids():
    unordered = visits().drop("timestamp")
    asks(pl.concat([unordered, unordered.filter(pl.col("episode") < 9)]), "--duplicates")
    bandit = visits().drop("episode")
    asks([bandit[:260], bandit[200:]], "--duplicates", one_step=True)
    assert values_of([bandit[:260], bandit[200:]], one_step=True, duplicates="drop") == pytest.approx(
        values_of(bandit, one_step=True)
    )


@pytest.mark.parametrize("seed", range(5))
def test_sound_repeats(seed):
    clean, pick = visits(seed), random.Random(seed)
    assert_unquestioned(clean[sorted([*range(clean.height), *pick.sample(range(clean.height), 30)])])
    assert_unquestioned(pl.concat([clean, clean]).with_row_index("event_id").sort("timestamp"))
    assert_unquestioned(clean.select("state", "reward"), one_step=True)
    by_day = clean.with_columns(
        pl.col("timestamp").dt.date(), state=pl.Series(pick.choices("ab", k=clean.height)), reward=1
    )
    assert_unquestioned(by_day, finished=True)
    deterministic = pl.DataFrame({"episode": range(50)}).join(pl.DataFrame({"state": FUNNEL}), how="cross")
    assert_unquestioned(deterministic, step_reward=1)
    assert_unquestioned(deterministic.select("state", done=pl.col("state") == "pay"), step_reward=1)


def test_ids_that_restart():
    step = pl.int_range(pl.len()).over("episode")
    log = pl.concat(visits(run).with_columns(run=run, step=step).drop("timestamp") for run in range(3))
    asks(log, "starts again.*--episode")
    assert_unquestioned(log, episode=["run", "episode"])
    assert_unquestioned(log, episode_scope="all")
    two_a_turn = visits().with_columns(step=step // 2).drop("timestamp")
    assert_unquestioned(two_a_turn)
    assert_unquestioned(two_a_turn.sample(fraction=1, shuffle=True, seed=0))


@pytest.mark.parametrize("word", ["NULL", "NA", "#N/A"])
def test_words_for_an_empty_cell(word, write):
    log = write(f"episode,state,reward\nx,home,1\nx,{word},5\nx,cart,1\ny,home,1\ny,cart,1\n")
    asks(log, f"--missing '{word}'")
    assert values_of(log, missing=word) == {"home": 2, "cart": 1}
    assert values_of(log, missing="")[word] == values_of(log, reward_for={word: 0})[word] == 6
    log = write(f"episode,state,reward\nx,home,1\n{word},home,5\ny,home,1\n")
    asks(log, f"id '{word}'")
    assert values_of(log, missing=word, on_error="skip") == {"home": 1}
    log = write(f"episode,state,reward\n1,7,1\n1,{word},5\n1,8,1\n2,7,1\n2,8,1\n")
    assert values_of(log) == {"7": 2, "8": 1}


def test_na_among_codes_is_a_code(write):
    assert_unquestioned(write("episode,state,reward\nMZ,EU,1\nNA,NA,1\nNB,APAC,1\n"))


def test_missing_words_pad_a_path(write):
    log = write("path\na>b>-\na>-\n")
    assert values_of(log, path="path", missing="-", step_reward=1) == {"a": 0.5, "b": 0}


# Order


@pytest.mark.parametrize(
    "written", [pl.col("seen"), pl.col("seen").cast(pl.String), pl.col("seen").dt.epoch()]
)
def test_an_unused_time(written):
    log = visits().rename({"timestamp": "seen"}).with_columns(written).rename({"seen": "seen_at"})
    assert_unquestioned(log)
    asks(log.reverse(), "--order 'seen_at'")
    assert_reads_as(log.reverse(), visits(), order="seen_at")
    assert_unquestioned(log.reverse(), order="")
    assert_unquestioned(log.with_columns(due=pl.col("seen_at").reverse()))


def test_ties_in_a_newest_first_file():
    clean = visits()
    is_tied = (pl.col("episode") % 3 == 0) & (pl.col("state") == "list")
    coarse = clean.with_columns(pl.col("timestamp") - pl.duration(minutes=is_tied.cast(pl.Int64)))
    assert_unquestioned(coarse)
    assert_reads_as(coarse.reverse(), clean)
    assert_reads_as(coarse.sort("timestamp", descending=True, maintain_order=True), clean)
    assert "reverse" in rlpe.inspect(coarse.reverse()).summary["notes"][0]
    few = coarse.filter(pl.col("episode") % 3 == 0).reverse()
    asks(few, "--ties reverse")
    assert_reads_as(few, clean.filter(pl.col("episode") % 3 == 0), ties="reverse", memory="1MB")


def test_a_row_for_each_move_that_was_possible():
    stays = [(0, "well", "ill"), (2, "ill", "well"), (3, "well", "dead")]
    rows = [
        (patient, began, state, to, to == reached, 1)
        for patient in range(10)
        for began, state, reached in stays
        for to in ("well", "ill", "dead")
        if to != state
    ]
    log = pl.DataFrame(rows, ["episode", "step", "state", "next_state", "status", "reward"], orient="row")
    asks(log, "row 2.*two others.*--where")
    assert rlpe.load(log, where="status").counts.steps["n"].sum() == 30
    assert rlpe.load(log, ties="file").counts.steps["n"].sum() == 60
    assert_unquestioned(log.filter("status").with_columns(step=0))


def test_a_time_that_may_be_a_duration():
    clean = visits()
    seconds = pl.Series(random.Random(0).choices(range(1, 300), k=clean.height))
    durations = clean.drop("timestamp").with_columns(time=seconds)
    asks(durations, "duration.*--order ''")
    assert_reads_as(durations, clean, order="")
    clock = pl.col("timestamp").dt.epoch("s") % 10**7
    for time in (clock, clock - clock.min().over("episode")):
        log = clean.with_columns(time=time).drop("timestamp")
        assert_reads_as(log.sample(fraction=1, shuffle=True, seed=0), clean)


def test_the_summary_says_what_ordered_the_rows():
    assert "Rows are ordered by 'timestamp'." in rlpe.evaluate(visits()).summary["assumptions"]
    assert "Rows are in the file's order." in rlpe.evaluate(visits(), order="").summary["assumptions"]


# Endings


def corridor(mode="off", seed=0, limit=8):
    """A walk from 0 to the goal at 4 under a time limit, as a vector environment would log it."""
    pick, rows = random.Random(seed), []
    for episode in range(200):
        at = 0
        for step in range(limit):
            to = max(0, at + pick.choice([-1, 1, 1]))
            flags = {"terminated": to == 4, "truncated": step == limit - 1}
            shown = 0 if any(flags.values()) and mode == "same-step" else to
            rows.append({"episode": episode, "obs": at, "reward": float(to == 4), "next_obs": shown, **flags})
            if (at := to) == 4:
                break
        if mode == "next-step":
            idle = {"reward": 0.0, "terminated": False, "truncated": False}
            rows.append({"episode": episode + 1, "obs": at, "next_obs": 0, **idle})
    return pl.DataFrame(rows)


@pytest.mark.parametrize("ids", ["", "episode"])
def test_autoreset(ids):
    clean = corridor()
    assert_unquestioned(clean, episode=ids)
    assert_reads_as(corridor("next-step"), clean, episode=ids)
    unknown = clean.with_columns(pl.when(~pl.col("truncated"), ~pl.col("terminated")).then("next_obs"))
    assert_reads_as(corridor("same-step"), unknown, episode=ids)
    assert_unquestioned(corridor("same-step"), episode=ids, autoreset="off")


def side_by_side(mode):
    """Three environments that take turns, and the same rows one environment after another."""
    runs = [corridor(mode, seed).drop("episode").head(900).with_columns(env=seed) for seed in range(3)]
    apart = pl.concat(runs)
    return apart.sort(pl.int_range(pl.len()).over("env"), "env"), apart


def test_environments_that_take_turns():
    log, apart = side_by_side("next-step")
    real = apart.filter(~(pl.col("terminated") | pl.col("truncated")).shift(fill_value=False).over("env"))
    expected = rlpe.evaluate(real, episode="env", after_terminal="restart", gamma=0.9)
    numbered = {"episode": "ROW_NUMBER() OVER () % 3", "order": "", "after_terminal": "restart"}
    asks(log.drop("env"), "% 3")
    for rows, options in ((log, {}), (log.drop("env"), numbered)):
        result = rlpe.evaluate(rows, gamma=0.9, **options)
        assert result.summary["steps"] == real.height
        assert result.start_value == pytest.approx(expected.start_value)
    assert_unquestioned(log, autoreset="off")
    assert_unquestioned(side_by_side("off")[0])


def test_environments_that_take_turns_without_next_states():
    log, apart = (rows.drop("next_obs") for rows in side_by_side("off"))
    numbered = log.rename({"env": "slot"}).with_columns(step=pl.int_range(pl.len()) // 3)
    asks(log, "--episode 'env'")
    asks(numbered, "--episode 'slot'")
    assert_unquestioned(log, episode="")
    assert_unquestioned(apart.with_columns(step=pl.int_range(pl.len()), weekday=pl.int_range(pl.len()) % 7))


def test_resets_that_show_the_last_hand_again():
    pick, rows = random.Random(0), []
    for _ in range(200):
        hand = pick.randrange(10)
        rows += [(hand, hand % 3 - 1.0, True), (hand, 0.0, False)]
    log = pl.DataFrame(rows, ["state", "reward", "terminated"], orient="row")
    asks(log, "--autoreset next-step")
    assert_reads_as(log, log.filter("terminated"), autoreset="next-step")


def test_resets_cannot_be_found_among_shuffled_rows():
    shuffled = corridor("next-step").drop("episode").sample(fraction=1, shuffle=True, seed=0)
    asks(shuffled, "needs episodes", autoreset="next-step")


def test_a_reset_that_only_the_first_episode_lacks():
    log, clean = corridor("next-step", limit=99), corridor(limit=99)
    for columns in (["episode"], ["episode", "next_obs"]):
        asks(log.drop(columns), "--autoreset next-step")
        assert_reads_as(log.drop(columns), clean.drop(columns), autoreset="next-step")
    assert_unquestioned(corridor("same-step", limit=99).drop("episode"))


def test_one_long_run_that_is_cut_into_pieces():
    states = pl.Series(random.Random(0).choices(range(4), k=2001))
    log = pl.DataFrame({"state": states[:-1], "next_state": states[1:], "reward": 0.0})
    assert_unquestioned(log.with_columns(truncated=pl.int_range(2000) % 10 == 9))


def test_done_at_a_time_limit():
    clean = corridor().with_columns(pl.col("truncated") & ~pl.col("terminated"))
    gym = clean.with_columns(done=pl.col("terminated") | pl.col("truncated")).drop("terminated")
    assert_reads_as(gym, clean)
    assert_reads_as(corridor().rename({"terminated": "done"}), clean)
    asks(gym.drop("truncated"), "--step-limit 8.*--terminated 'done'")
    assert_unquestioned(gym.drop("truncated"), terminated="done")


def test_is_first_parts_episodes():
    log = corridor().drop("next_obs", "truncated").rename({"terminated": "is_terminal"})
    marked = log.with_columns(is_first=pl.col("episode").is_first_distinct()).drop("episode")
    assert_reads_as(marked, log)
    assert_reads_as(marked, log.filter(pl.col("obs") > 0), where="obs > 0")


def test_a_flag_that_stays_on():
    def episode(path, rest):
        return [(state, 0, False) for state in path] + [("goal", 1, True)] * (1 + rest)

    def log(rest):
        rows = (episode("ab", rest) + episode("acb", rest)) * 5
        return pl.DataFrame(rows, ["state", "reward", "terminated"], orient="row")

    asks(log(3), "stays on.*--after-terminal drop")
    assert_reads_as(log(3), log(0), after_terminal="drop")
    assert_unquestioned(log(3), after_terminal="restart")


def test_lengths_that_pile_up():
    log = corridor().select("episode", "obs", "reward")
    asks(log, "--step-limit 8")
    assert "step-limit 8" in rlpe.inspect(log).summary["problems"][0]
    assert_unquestioned(log, step_limit=8)
    assert_unquestioned(log, finished=True)
    assert_unquestioned(corridor(limit=99).select("episode", "obs", "reward"))
    assert_unquestioned(log.with_columns(obs=pl.int_range(pl.len()).over("episode")))  # the last round ends


def test_episodes_that_pile_up_at_the_last_date():
    pick, rows = random.Random(0), []
    for loan in range(300):
        begun = pick.randrange(40)
        for month in range(begun, begun + 1 + int(pick.expovariate(1 / 12))):
            rows.append((loan, NEW_YEAR + timedelta(days=30 * month), "current", 1))
    log = pl.DataFrame(rows, ["episode", "timestamp", "state", "reward"], orient="row")
    exported = log.filter(pl.col("timestamp") < NEW_YEAR + timedelta(days=1200))
    asks(exported, "last 'timestamp'.*--finished")
    assert_unquestioned(exported, finished=True)
    assert_unquestioned(log)


# Rewards and labels


@pytest.mark.parametrize(("last", "options"), [({}, {}), ({"name": "bye"}, {"terminal": "edit"})])
def test_an_episodes_own_reward_survives_its_last_row(last, options, write):
    record = {"reward": 3, "traj": [{"name": "search"}, {"name": "edit"}, {"role": "bot", **last}]}
    log = write(json.dumps(record) + "\n" + json.dumps(record), "log.jsonl")
    assert values_of(log, state="name", **options) == {"search": 3, "edit": 3}


def test_a_paths_reward_survives_a_terminal(write):
    assert values_of(write("path,reward\na>buy>thanks,5\n"), path="path", terminal="buy") == {
        "a": 5,
        "buy": 5,
    }


def test_unicode_forms_are_one_label():
    one, two = "pay\u00e9", "paye\u0301"
    log = pl.DataFrame(
        {"episode": [1, 1, 2, 2], "state": ["a", one, "a", two], "action": [one, one, two, two]}
    )
    result = rlpe.evaluate(log, terminal=two, reward_for={two: 1}, policy={"a": two}, smoothing="none")
    assert result.start_value == pytest.approx(1)
    assert result.annotate(log)["value"].to_list() == pytest.approx([1, 0, 1, 0])


@pytest.mark.parametrize(
    "twin", ["Buy now", "buy now\u200b", "buy\u00a0now", "\uff42\uff55\uff59 now", "buy now."]
)
def test_twins(twin):
    log = pl.DataFrame({"episode": [1, 1, 2, 2], "state": ["a", "buy now", "a", twin]})
    only_in = "case, letter forms, a final period or invisible"
    asks(log, only_in, reward_for={"buy now": 1})
    assert values_of(log, reward_for={"buy now": 1, twin: 1})["a"] == 1
    assert only_in in rlpe.load(log, step_reward=1).counts.provenance.notes[0]


def test_a_final_period_makes_a_twin_of_a_word_but_not_of_a_symbol():
    def notes(one, other):
        log = pl.DataFrame({"episode": [1, 1, 2, 2], "state": [one, "end", other, "end"]})
        return [note for note in rlpe.load(log, step_reward=1).counts.provenance.notes if "period" in note]

    assert len(notes("home", "home.")) == 1
    assert not notes(".", "..")
