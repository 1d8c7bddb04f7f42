"""Small logs of our own making, each usable as `sample:NAME`. The module `make` writes them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent
GRID_CELLS = [row + column for row in "ABCD" for column in "12345"]


@dataclass(frozen=True)
class Sample:
    path: Path
    description: str
    options: dict[str, Any] = field(default_factory=dict)  # log options that it comes with


SAMPLES = {
    "lecture": Sample(
        FOLDER / "lecture.csv",
        "Two walks through a 3 x 4 grid, small enough to work out by hand",
        {"terminal": ["A4", "C4"], "states": [row + column for row in "ABC" for column in "1234"]},
    ),
    "grid": Sample(
        FOLDER / "grid.csv",
        "400 episodes on a slippery 4 x 5 grid, some cut by a time limit; its exact values are known",
        {"terminal": ["A5", "B4"], "states": GRID_CELLS},
    ),
    "shop": Sample(
        FOLDER / "shop.csv",
        "1,500 interleaved shop sessions from three channels; a purchase pays 1",
        {"state": "page", "terminal": ["purchase"], "reward_for": {"purchase": 1}, "finished": True},
    ),
}
GRID_VALUES = FOLDER / "grid_values.csv"  # exact, at γ = 1
