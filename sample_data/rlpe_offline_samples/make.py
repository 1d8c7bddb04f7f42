"""Writes the simulated samples: `python -m rlpe_offline_samples.make`."""

from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from rlpe_offline_samples import GRID_CELLS, GRID_VALUES, SAMPLES

MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
PRIZES = {"A5": 1.0, "B4": -1.0}
STEP_COST = -0.02
TIME_LIMIT = 15

PAGES = {  # where a shopper goes next; what is missing from 1 is the chance of leaving
    "home": {"search": 0.30, "category": 0.35, "product": 0.10, "help": 0.02},
    "search": {"search": 0.15, "product": 0.55, "home": 0.05},
    "category": {"category": 0.15, "product": 0.50, "search": 0.10},
    "product": {"product": 0.20, "reviews": 0.12, "cart": 0.25, "category": 0.13, "gift card": 0.01},
    "reviews": {"product": 0.30, "cart": 0.40},
    "cart": {"checkout": 0.55, "product": 0.20},
    "checkout": {"payment": 0.75, "cart": 0.08, "help": 0.02},
    "payment": {"purchase": 0.85, "payment error": 0.06},
    "payment error": {"payment": 0.45},
    "help": {"home": 0.40},
    "gift card": {"cart": 0.50},
}
CHANNELS = {
    "search engine": ("home", 1.0),
    "email": ("product", 0.7),
    "ads": ("category", 1.4),
}  # entry, haste


def _moved(cell: str, action: str) -> str:
    down, right = MOVES[action]
    target = chr(ord(cell[0]) + down) + str(int(cell[1]) + right)
    return target if target in GRID_CELLS else cell


def _policy(cell: str) -> dict[str, float]:
    """Up to the top row and along it, with some dithering."""
    best = "right" if cell[0] == "A" else "up"
    return {action: 0.7 if action == best else 0.1 for action in MOVES}


def _landings(cell: str, action: str) -> list[tuple[str, float]]:
    """One move in five slips sideways."""
    sideways = ("left", "right") if action in ("up", "down") else ("up", "down")
    return [(_moved(cell, action), 0.8), *((_moved(cell, side), 0.1) for side in sideways)]


def grid(random: np.random.Generator) -> pl.DataFrame:
    rows = []
    for episode in range(1, 401):
        cell = "D1"
        for step in range(TIME_LIMIT):
            action = str(random.choice(list(MOVES), p=list(_policy(cell).values())))
            cells, chances = zip(*_landings(cell, action), strict=True)
            landed = str(random.choice(cells, p=chances))
            ended, cut = landed in PRIZES, step == TIME_LIMIT - 1 and landed not in PRIZES
            rows.append((episode, step, cell, action, PRIZES.get(landed, STEP_COST), landed, ended, cut))
            if ended:
                break
            cell = landed
    columns = ["episode", "step", "state", "action", "reward", "next_state", "terminated", "truncated"]
    return pl.DataFrame(rows, columns, orient="row")


def grid_values() -> pl.DataFrame:
    cells = [cell for cell in GRID_CELLS if cell not in PRIZES]
    moves, rewards = np.zeros((len(cells), len(cells))), np.zeros(len(cells))
    for index, cell in enumerate(cells):
        for action, chosen in _policy(cell).items():
            for landed, chance in _landings(cell, action):
                rewards[index] += chosen * chance * PRIZES.get(landed, STEP_COST)
                if landed not in PRIZES:
                    moves[index, cells.index(landed)] += chosen * chance
    return pl.DataFrame({"state": cells, "value": np.linalg.solve(np.eye(len(cells)) - moves, rewards)})


def shop(random: np.random.Generator) -> pl.DataFrame:
    rows: list[tuple[Any, ...]] = []
    for session in range(1, 1501):
        channel = str(random.choice(list(CHANNELS), p=[0.5, 0.2, 0.3]))
        page, haste = CHANNELS[channel]
        time = datetime(2026, 3, 2) + timedelta(seconds=int(random.integers(7 * 86400)))
        while page:
            rows.append((f"s{session:04}", time, channel, page))
            time += timedelta(seconds=int(5 + random.exponential(60)))
            onward = PAGES.get(page, {})
            weights = np.array([*onward.values(), haste * (1 - sum(onward.values()))])
            page = str(random.choice([*onward, ""], p=weights / weights.sum()))
    columns = ["session_id", "timestamp", "channel", "page"]
    return pl.DataFrame(rows, columns, orient="row").sort("timestamp", maintain_order=True)


if __name__ == "__main__":
    grid(np.random.default_rng(1)).write_csv(SAMPLES["grid"].path)
    grid_values().write_csv(GRID_VALUES, float_precision=12)
    shop(np.random.default_rng(2)).write_csv(SAMPLES["shop"].path, datetime_format="%Y-%m-%d %H:%M:%S")
