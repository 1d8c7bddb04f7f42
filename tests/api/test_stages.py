"""Each function takes each earlier stage that has what it needs."""

import polars as pl
import pytest

import rlpe_offline as rlpe

# a pays 1 or 3 and leads to b, which pays 4 and ends: V(a) = 2 + 4γ as logged, and 3 + 4γ going right.
FRAME = pl.DataFrame(
    {
        "episode": [1, 1, 2, 2, 3, 3, 4, 4],
        "state": ["a", "b"] * 4,
        "action": ["left", "stay", "right", "stay"] * 2,
        "reward": [1, 4, 3, 4] * 2,
        "shop": ["x"] * 4 + ["y"] * 4,
    }
)
RIGHT = {"a": "right"}
PLAIN = {"gamma": 0.5, "smoothing": "none"}
STAGES = {
    "frame": lambda: FRAME,
    "log": lambda: rlpe.load(FRAME),
    "counts": lambda: rlpe.load(FRAME).counts,
    "model": lambda: rlpe.fit(FRAME, gamma=0.1),
    "result": lambda: rlpe.evaluate(FRAME, gamma=0.1),
    "saved": lambda: rlpe.read_result(rlpe.evaluate(FRAME, gamma=0.1).save("saved")),
}
UNCOUNTED = ("frame", "log")
COUNTED = ("counts", "model", "result", "saved")
# For each call: the stages that it takes, and the number that it must give.
CALLS = {
    "evaluate": (STAGES, lambda stage: rlpe.evaluate(stage, **PLAIN).start_value, 4),
    "fit": (STAGES, lambda stage: rlpe.fit(stage, **PLAIN).solve().start_value, 4),
    "config": (STAGES, lambda stage: rlpe.fit(stage, config="run.toml").solve().start_value, 4),
    "coverage": (STAGES, lambda stage: rlpe.coverage(stage, **PLAIN).filter(action="right")["q"].item(), 5),
    "explain": (STAGES, lambda stage: rlpe.explain(stage, of="a", **PLAIN).summary["value"], 4),
    "compare": (STAGES, lambda stage: rlpe.compare(stage, policy=RIGHT, **PLAIN).sides["start_value"][1], 5),
    "solve": (COUNTED, lambda stage: rlpe.solve(stage, **PLAIN).start_value, 4),
    "load": (UNCOUNTED, lambda stage: rlpe.load(stage, where="episode < 4").counts.episodes, 3),
    "inspect": (UNCOUNTED, lambda stage: rlpe.inspect(stage).steps.height, 8),
    "check": (STAGES, lambda stage: rlpe.check(stage, **PLAIN).result.start_value, 4),
    "segments": (UNCOUNTED, lambda stage: rlpe.compare(stage, by="shop", **PLAIN).sides["start_value"][1], 4),
    "ingest": (("frame",), lambda stage: rlpe.ingest(stage, "store")["rows"].item(), 8),
}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run.toml").write_text('log = "elsewhere.csv"\ngamma = 0.5\nsmoothing = "none"\n')


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("name", CALLS)
def test_a_stage_gives_the_answer_or_says_what_to_pass(name, stage):
    taken, call, expected = CALLS[name]
    if stage in taken:
        assert call(STAGES[stage]()) == pytest.approx(expected)
    else:
        with pytest.raises(rlpe.UsageError, match="pass its files or frames|Pass it to evaluate"):
            call(STAGES[stage]())


@pytest.mark.parametrize("stage", ["log", "result"])
def test_a_report_is_written_from_a_stage(stage):
    page = rlpe.write_report(STAGES[stage](), "page.html", gamma=0.3125, smoothing="none")
    assert "3.25" in page.read_text(encoding="utf-8")


def test_a_result_keeps_the_options_that_are_not_given():
    result = rlpe.fit(FRAME).solve(policy=RIGHT, **PLAIN)
    assert rlpe.evaluate(result) is result
    assert rlpe.evaluate(result, gamma=1).start_value == pytest.approx(7)
    assert rlpe.evaluate(result, policy="logged").start_value == pytest.approx(4)
    assert rlpe.compare(result).sides["start_value"].to_list() == pytest.approx([4, 5])


def test_the_logged_policy_can_be_named():
    assert rlpe.evaluate(FRAME, policy="logged", **PLAIN).start_value == pytest.approx(4)


def test_counts_take_only_the_log_options_that_they_were_counted_with(tmp_path):
    counts = rlpe.load(FRAME, where="episode = 2").counts
    (tmp_path / "same.toml").write_text('where = "episode = 2"\ngamma = 0.5\nsmoothing = "none"\n')
    (tmp_path / "other.toml").write_text('where = "episode = 1"\n')
    assert rlpe.evaluate(counts, config="same.toml").start_value == pytest.approx(5)
    for options in ({"config": "other.toml"}, {"where": "episode = 1"}, {"history": 2}):
        with pytest.raises(rlpe.UsageError, match="already counted"):
            rlpe.evaluate(counts, **options)


def test_the_analyses_take_the_folder_of_a_saved_result(tmp_path):
    result = rlpe.evaluate("sample:grid")
    result.save(folder := tmp_path / "result")
    for analyse, options in (
        (rlpe.explain, {}),
        (rlpe.improve, {}),
        (rlpe.credit, {}),
        (rlpe.forecast, {"steps": 2}),
        (rlpe.compare, {"policy": "uniform"}),
    ):
        assert analyse([folder], **options).findings == analyse(result, **options).findings
    with pytest.raises(rlpe.UsageError, match="reads a log's rows"):
        rlpe.credit(folder, by="action")
