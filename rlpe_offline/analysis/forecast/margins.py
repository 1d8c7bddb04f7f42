"""A forecast's intervals, from how its figures vary over drawn copies of the model."""

import numpy as np

from rlpe_offline.model.empirical import Codes, Floats, ratio

_ROUNDING = 1e-9


class Variation:
    """The running variance of each figure, summed around the `expected` one so that it keeps its digits."""

    def __init__(self, expected: Floats) -> None:
        self._expected, self.draws = expected, 0
        self._sums, self._squares = np.zeros((2, *expected.shape))

    def add(self, drawn: Floats) -> None:
        """Take in one copy's figures, which are overwritten."""
        self.draws += 1
        drawn -= self._expected
        self._sums += drawn
        self._squares += np.square(drawn, out=drawn)

    def margins(self, t: float, at: Codes) -> Floats:
        """t times the standard deviation of these figures, counted through the flattened array."""
        expected, sums, squares = (own.take(at) for own in (self._expected, self._sums, self._squares))
        margins: Floats = t * np.sqrt((squares - sums**2 / self.draws).clip(0) / (self.draws - 1))
        return margins * (margins > _ROUNDING * np.abs(expected))


def count_intervals(expected: Floats, margin: Floats, episodes: float) -> tuple[Floats, Floats]:
    """Lay the margins off on the scale arcsin √share, where the error of a share is nearly symmetric."""
    share = (expected / episodes).clip(0, 1)
    angle, turn = np.arcsin(np.sqrt(share)), ratio(margin / episodes, 2 * np.sqrt(share * (1 - share)))
    low, high = (episodes * np.sin((angle + sign * turn).clip(0, np.pi / 2)) ** 2 for sign in (-1, 1))
    return np.where(turn > 0, low, expected), np.where(turn > 0, high, expected)
