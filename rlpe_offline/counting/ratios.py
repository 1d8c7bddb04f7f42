"""What the counts keep of the steps' importance ratios, so that another policy can be judged by them.

A step's ratio u is 1 / its propensity, times its --target-probability if the log has one.
A group of steps keeps the weighted means of a few products of u and the reward r, which pool as any mean
does. `model.reweighting` turns them into a second set of counts.
"""

import polars as pl

_CHANCES = ("propensity", "target_probability")
_propensity, _target = (pl.col(name).fill_nan(None) for name in _CHANCES)
_reward = pl.col("reward")
# A step that was taken cannot have had no chance.
_is_rated = (_propensity > 0).fill_null(False) & _target.is_not_null()
_ratio = pl.when(_is_rated).then(_target.clip(1e-12) / _propensity.clip(1e-12)).otherwise(0.0)


def _terms(weight: pl.Expr | float) -> dict[str, pl.Expr]:
    square = weight * _ratio**2  # its weighted mean then holds Σ (weight × u)²
    return {
        "rated": _is_rated.cast(pl.Float64),
        "rated_reward": _is_rated * _reward,
        "ratio": _ratio,
        "ratio_reward": _ratio * _reward,
        "ratio_sq": square,
        "ratio_sq_reward": square * _reward,
        "ratio_sq_reward_sq": square * _reward**2,
    }


RATIO_MEANS = tuple(_terms(1.0))


def with_ratios(steps: pl.DataFrame) -> pl.DataFrame:
    """Single steps with the columns `RATIO_MEANS`, if they have a propensity or a target probability."""
    lacking = {name: 1.0 for name in _CHANCES if name not in steps.columns}
    if len(lacking) == len(_CHANCES):
        return steps
    weight = pl.col("weight_sq_sum") / pl.col("weight_sum") if "weight_sum" in steps.columns else 1.0
    return steps.with_columns(**lacking).with_columns(**_terms(weight)).drop(lacking)
