"""What an editor, a type checker and `help` see of the public functions."""

import inspect
import pydoc
import re
import typing
from pathlib import Path

import pytest

import rlpe_offline as rlpe
from rlpe_offline.options.groups import OPTIONS, LogOptions, ModelOptions

PUBLIC = [getattr(rlpe, name) for name in rlpe.__all__]
FUNCTIONS = [
    *filter(inspect.isfunction, PUBLIC),
    *(
        method
        for record in (rlpe.Model, rlpe.Result, rlpe.Plots)
        for name, method in inspect.getmembers(record, inspect.isfunction)
        if not name.startswith("_")
    ),
]
WITH_OPTIONS = [function for function in FUNCTIONS if function.__code__.co_flags & inspect.CO_VARKEYWORDS]


def test_every_option_has_a_type():
    assert set(rlpe.LogKeywords.__annotations__) == {*LogOptions().names(), "config"}
    assert set(rlpe.ModelKeywords.__annotations__) == set(ModelOptions.names())
    assert set(rlpe.Keywords.__annotations__) == set(OPTIONS)


def test_the_choices_that_a_type_offers_are_accepted():
    offered = [
        (name, choice)
        for name, hint in rlpe.Keywords.__annotations__.items()
        if hint.__forward_arg__.startswith("Literal")
        for choice in re.findall(r"'(.+?)'", hint.__forward_arg__)
    ]
    assert ("on_error", "skip") in offered
    assert [(name, choice) for name, choice in offered if not OPTIONS[name].accepts(choice)] == []


@pytest.mark.parametrize("function", WITH_OPTIONS, ids=lambda function: function.__qualname__)
def test_the_signature_shows_the_keywords_that_are_type_checked(function):
    unpacked = function.__annotations__["options"]
    (typed,) = typing.get_args(
        eval(unpacked, function.__globals__) if isinstance(unpacked, str) else unpacked
    )
    own = function.__code__.co_varnames[: function.__code__.co_argcount + function.__code__.co_kwonlyargcount]
    assert set(inspect.signature(function).parameters) == {*own, *typed.__annotations__}


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__qualname__)
def test_help_describes_every_parameter(function):
    names = inspect.signature(function).parameters.keys() - {"self"}
    assert [name for name in names if not re.search(rf"`{name}`|^ *{name}: \S", function.__doc__, re.M)] == []


def test_help_gives_defaults_and_meanings():
    text = pydoc.render_doc(rlpe.evaluate)
    assert "gamma=1.0" in text
    assert "next_state: The next state, which makes each row a step." in text


def test_only_the_exported_names_exist():
    with pytest.raises(AttributeError, match="evalute"):
        _ = rlpe.evalute


PROGRAM = """
from pathlib import Path
import polars as pl
import rlpe_offline as rlpe

frame = pl.DataFrame()
log = rlpe.load([Path("a.csv"), "b.csv"], state=["zone", pl.col("x")], terminal=3, reward_for={"won": 1})
model = rlpe.fit(log.counts, config="run.toml")
result: rlpe.Result = model.solve(gamma=0.9, policy={("north", "day"): "go"}, value_range=(0, 1))
low: float | None = rlpe.evaluate(frame.lazy(), on_error="skip", policy=frame).start_low
compared: rlpe.Comparison = rlpe.compare(result, policy=["logged", frame], horizon=5)
kind: str = rlpe.explain(model, of=("north", "day")).findings[0].kind
shared: rlpe.Keywords = {"episode": "visit", "gamma": 0.5}
rlpe.check(frame, **shared)
rlpe.evaluate(log, gama=0.9)  # wrong
rlpe.evaluate(log, gamma="high")  # wrong
rlpe.evaluate(log, on_error="ignore")  # wrong
rlpe.evaluate(log, policy=["logged", "uniform"])  # wrong
rlpe.evaluate(3)  # wrong
rlpe.load("a.csv", gamma=0.9)  # wrong
model.solve(state="zone")  # wrong
rlpe.evalute(log)  # wrong
"""


def test_mypy_passes_right_calls_and_refuses_wrong_ones(tmp_path, monkeypatch):
    mypy = pytest.importorskip("mypy.api")
    monkeypatch.chdir(Path(__file__).parents[2])  # for the project's settings, and its cache
    (program := tmp_path / "program.py").write_text(PROGRAM)
    said = mypy.run([str(program)])[0]
    refused = {int(line) for line in re.findall(r"program\.py:(\d+): error", said)}
    assert refused == {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}, said
