"""Runs that are written down as command lines, with their right answers."""

import json
from pathlib import Path

import rlpe_offline as rlpe

CASES = Path(__file__).parent / "fixtures" / "cases"
REAL_LOGS = Path(__file__).parents[2] / "shared" / "logs"  # other people's data, so it is kept outside


def runs_in(folder):
    index = folder / "index.json"
    return json.loads(index.read_text(encoding="utf-8")) if index.exists() else []


def as_keywords(arguments):
    keywords = {}
    arguments = iter(arguments)
    for flag in arguments:
        name = "format_options" if flag == "-O" else flag.removeprefix("--").replace("-", "_")
        keywords.setdefault(name, []).append(True if name == "one_step" else next(arguments))
    return {name: values if len(values) > 1 else values[0] for name, values in keywords.items()}


def values_of(log, **options):
    """{state: unsmoothed value}"""
    values = rlpe.evaluate(log, smoothing="none", intervals=False, **options).values
    return dict(zip(values["state"], values["value"], strict=True))
