"""How far below and above its estimate the difference of two results' values may lie."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from rlpe_offline.model import Result
from rlpe_offline.model.empirical import Floats


@dataclass(frozen=True)
class Margins:
    """Of `one` less `base`. Results of one model share their errors, and others are independent."""

    one: Result
    base: Result

    def at_start(self) -> tuple[float, float]:
        one, base = self.one.uncertainty, self.base.uncertainty
        if self.one.model is not self.base.model:
            below, above = _independent(
                self.one.start_value, one.start_interval, self.base.start_value, base.start_interval
            )
            return float(below), float(above)
        assert one.estimate.start is not None
        half = (one.influence - base.influence).half_width(self.one.options.confidence)
        half += float(abs(one.estimate.start @ (one.bias - base.bias))) + self._rounding
        return half, half

    def by_state(self) -> tuple[Floats, Floats]:
        one, base = self.one.uncertainty, self.base.uncertainty
        if self.one.model is not self.base.model:
            return _independent(
                one.estimate.chain.values, one.intervals, base.estimate.chain.values, base.intervals
            )
        half = one.difference_half_widths(base) + self._rounding
        return half, half

    @property
    def _rounding(self) -> float:
        return self.one.estimate.chain.error_bound + self.base.estimate.chain.error_bound


def _independent(value: Any, interval: Any, base: Any, base_interval: Any) -> tuple[Any, Any]:
    """Each side of an interval is added on its own, since --value-range may have clipped one."""
    (low, high), (base_low, base_high) = interval, base_interval
    return np.hypot(value - low, base_high - base), np.hypot(high - value, base - base_low)
