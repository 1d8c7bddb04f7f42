"""Errors in Python name keywords, and leave the user's own text alone."""

import pickle

import polars as pl
import pytest

import rlpe_offline as rlpe
from rlpe_offline.cli.app import run

FRAME = pl.DataFrame({"episode": [1, 1], "state": ["a", "b"], "reward": ["1", "use --gamma 2"]})


@pytest.fixture(autouse=True)
def messages_as_written():
    """In place of the suite's fixture: here they are shown as users see them."""


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("Give --next-state once for each --state.", "Give next_state= once for each state=."),
        ("Fix it, or pass --on-error skip.", "Fix it, or pass on_error='skip'."),
        ("Use --gamma 0.99 or --horizon instead.", "Use gamma=0.99 or horizon= instead."),
        ("Pass --finished true, or --finished COLUMN.", "Pass finished=True, or finished=COLUMN."),
        ("Pass --decimal . or --decimal ,", "Pass decimal='.' or decimal=','"),
        ("It has no place (--order '' keeps it).", "It has no place (order='' keeps it)."),
        ("Try --one-step or --no-intervals.", "Try one_step=True or intervals=False."),
        ("Pay with --reward-for STATE=X.", "Pay with reward_for={STATE: X}."),
        ("Try -O encoding=cp1252.", "Try format_options={'encoding': 'cp1252'}."),
        ("-O query gives no rows.", "format_options['query'] gives no rows."),
        ("Pass --add or --replace, not both.", "Pass add= or replace=, not both."),
        ("The user's log/a.csv is odd. Name --state.", "The user's log/a.csv is odd. Name state=."),
    ],
)
def test_flags_become_keywords(written, shown):
    error = rlpe.DataError(written)
    assert (str(error), error.args[0]) == (shown, written)
    assert str(pickle.loads(pickle.dumps(error))) == shown


@pytest.mark.parametrize(
    "own",
    [
        "There is no state 'run --gamma now'.",
        'There is no state "it\'s --gamma now".',
        "my --state log.csv: It is empty.",
        "my --state of affairs, row 3: It is empty.",
        "Saving would replace runs/with --gamma high.",
        "Saving would replace run --gamma 0.9/values.parquet.",
        "Saving would replace run --gamma 0.9.csv.",
        "Run `rlpe ingest LOG --to store`.",
        "Run h5repack --merge on a--state.",
    ],
)
def test_the_users_own_text_stays(own):
    assert str(rlpe.DataError(f"{own} Name a --state.")) == f"{own} Name a state=."


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "'use --gamma 2'.* pass on_error='skip'"),
        ({"gamma": 2}, "gamma= takes a number between 0 and 1, not 2"),
        ({"reward": 1, "start": "--start"}, "start= names '--start'"),
    ],
)
def test_a_real_error_names_keywords(options, words):
    with pytest.raises(rlpe.RlpeError, match=words):
        rlpe.evaluate(FRAME, **options)


def test_the_command_line_names_flags_and_leaves_python_as_it_was(capsys):
    assert run(["evaluate", "sample:lecture", "--start", "nowhere"]) == 1
    assert "--start names 'nowhere'" in capsys.readouterr().err
    with pytest.raises(rlpe.DataError, match="start= names 'nowhere'"):
        rlpe.evaluate("sample:lecture", start="nowhere")
