"""Accuracy where time matters: cases that are still waiting, discounts by the year, and horizons in years.

Run `python benchmarks/accuracy_time.py [LOGS]`. It prints the tables of docs/accuracy.md#time.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

import rlpe_offline as rlpe

Floats = NDArray[np.float64]
Shape = Callable[[np.random.Generator, int], Floats]  # draws waits of mean 1

SHAPES: dict[str, Shape] = {
    "exponential": lambda rng, n: rng.exponential(1, n),
    "gamma": lambda rng, n: rng.gamma(3, 1 / 3, n),
    "lognormal": lambda rng, n: rng.lognormal(-0.18, 0.6, n),
    "fixed": lambda _, n: np.ones(n),
}
DAYS_LOGGED, YEARS_LOGGED = 60, 20


def watch(states: list[NDArray[np.str_]], times: list[Floats], until: float) -> pl.DataFrame:
    """The events up to a time. Each list has an array for every case's first event, its second, and so on."""
    events = (
        pl.DataFrame({"episode": np.arange(len(time)), "time": time, "state": state})
        for state, time in zip(states, times, strict=True)
    )
    return pl.concat(events).filter(pl.col("time") <= until).sort("episode", "time")


def loans(rng: np.random.Generator, shape: Shape, n: int) -> pl.DataFrame:
    """Half are approved after 30 days on average, and half declined after 2. They arrive evenly."""
    began, approved = rng.uniform(0, DAYS_LOGGED, n), rng.random(n) < 0.5
    decided = began + np.where(approved, 30, 2) * shape(rng, n)
    outcome = np.where(approved, "approved", "declined")
    return watch([np.full(n, "submitted"), outcome], [began, decided], DAYS_LOGGED)


def lives(rng: np.random.Generator, shape: Shape, n: int) -> tuple[Floats, Floats]:
    """Years well, 4 on average, and then years ill: none for three in ten, and else 3 on average."""
    return 4 * shape(rng, n), 3 * shape(rng, n) * (rng.random(n) < 0.7)


def patients(rng: np.random.Generator, shape: Shape, n: int) -> pl.DataFrame:
    """They enrol evenly, and all are followed until the same day."""
    began, (well, ill) = rng.uniform(0, YEARS_LOGGED, n), lives(rng, shape, n)
    times = [began, np.where(ill > 0, began + well, np.inf), began + well + ill]
    return watch([np.full(n, state) for state in ("well", "ill", "dead")], times, YEARS_LOGGED)


def quality_years(well: Floats, ill: Floats, percent: float, horizon: float) -> Floats:
    """What each life is worth, at 1 a year while well and 0.6 while ill."""
    first, both, decay = np.minimum(well, horizon), np.minimum(well + ill, horizon), np.log1p(percent / 100)
    if decay:
        first, both = -np.expm1(-decay * first) / decay, -np.expm1(-decay * both) / decay
    return first + 0.6 * (both - first)


def finished_cases(log: pl.DataFrame, *terminals: str) -> pl.DataFrame:
    """What plain Monte Carlo averages: each finished case's outcome, first wait and whole length."""
    time = pl.col("time")
    cases = log.group_by("episode").agg(
        pl.col("state").last(), first=time.diff().drop_nulls().first(), length=time.last() - time.first()
    )
    return cases.filter(pl.col("state").is_in(terminals))


def judge(log: pl.DataFrame, returns: Floats, truth: float, **options: Any) -> dict[str, float]:
    """One log's start value by default, by the plain counts, and by Monte Carlo, with its `returns`."""
    result = rlpe.evaluate(log, finished=False, **options)
    low, high = result.start_low or 0.0, result.start_high or 0.0
    plain = result.values["value_raw"].filter(result.model.counts.states["starts"] > 0).item()
    return {
        "truth": truth,
        "value": result.start_value or 0.0,
        "covered": low <= truth <= high,
        "half_width": (high - low) / 2,
        "corrected": result.corrected.applied,
        "plain": plain,
        "monte_carlo": returns.mean(),
    }


def try_loans(rng: np.random.Generator, shape: Shape, n: int) -> dict[str, dict[str, float]]:
    log, ends = loans(rng, shape, n), ("approved", "declined")
    cases, shared = finished_cases(log, *ends), {"terminal": ends, "as_of": DAYS_LOGGED}
    approved = (cases["state"] == "approved").to_numpy()
    return {
        "Chance of approval": judge(log, approved, 0.5, reward_for={"approved": 1}, **shared),
        "Days to a decision": judge(log, cases["length"].to_numpy(), 16, elapsed_reward="raw", **shared),
    }


def try_patients(
    rng: np.random.Generator, shape: Shape, n: int, many: tuple[Floats, Floats]
) -> dict[str, dict[str, float]]:
    log = patients(rng, shape, n)
    well, length = finished_cases(log, "dead").select("first", "length").to_numpy().T
    shared = {"terminal": "dead", "as_of": YEARS_LOGGED, "time_unit": "years"}
    questions = {
        "QALYs at 3% a year": (3, np.inf, {"discount": "3%/year"}),
        "QALYs within 5 years": (0, 5, {"horizon": "5y"}),
    }
    return {
        name: judge(
            log,
            quality_years(well, length - well, percent, horizon),
            quality_years(*many, percent, horizon).mean(),
            reward_rate={"well": 1, "ill": 0.6},
            **shared,
            **options,
        )
        for name, (percent, horizon, options) in questions.items()
    }


def main(logs: int) -> None:
    rng, rows = np.random.default_rng(0), []
    for name, shape in SHAPES.items():
        many = lives(rng, shape, 500_000)
        for n, repeats in ((200, logs), (2_000, logs), (20_000, logs // 4)):
            for _ in range(repeats):
                answers = try_loans(rng, shape, n)
                if name in ("exponential", "fixed"):
                    answers |= try_patients(rng, shape, n, many)
                rows += [{"question": q, "waits": name, "cases": n, **row} for q, row in answers.items()]
    table = pl.DataFrame(rows).with_columns(pl.col("question").cast(pl.Enum(list(answers))))
    figures = pl.exclude("question", "waits", "cases").mean().round(3)
    with pl.Config(tbl_formatting="MARKDOWN", tbl_rows=-1, tbl_cols=-1, tbl_width_chars=200):
        for other in ("waits", "cases"):
            print(table.group_by("question", other).agg(figures).sort("question", other))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 40)
