"""Learns states from continuous observations. See docs/continuous.md.

Each sampled step gets a fitted value, and one tree is grown on those values. Its leaves are the states.
"""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from rlpe_offline.counting.fitted_evaluation import Walks, fit_values
from rlpe_offline.counting.regression import Points, Scale
from rlpe_offline.counting.routes import count_log
from rlpe_offline.counting.sample import finish_sample
from rlpe_offline.errors import DataError
from rlpe_offline.parsing.plan import ReadPlan
from rlpe_offline.steps.rules import Rules
from rlpe_offline.steps.tree import Split, Tree

# States are learned once, and then serve every discount.
_DISCOUNT = 0.98
_FEWEST_STEPS = 30  # in a state


def learn_states(plan: ReadPlan, rules: Rules) -> Rules:
    """Grow the encoder's tree from its one leaf. Drawing the sample takes a pass over the log."""
    if rules.has_next_state and rules.undelimited and not (rules.marks_endings or rules.endings.step_limit):
        raise DataError(
            f"{rules.sources[0]}: The states are continuous, so they do not show where episodes end. Name "
            "the episodes with --episode, or their last steps with --terminated. If none ends, pass "
            "--finished false."
        )
    steps = finish_sample(count_log(plan, rules).sample, timed=rules.timed).steps
    if steps.height < 2 * _FEWEST_STEPS:
        return rules
    steps = steps.with_columns(pl.col("ends").fill_null(True))
    observations = steps["observation"].struct.unnest()
    scale = Scale.fit(observations, rules.encoder.numeric)
    walks = Walks.of(steps, scale, _DISCOUNT)
    tree = _grow_tree(walks, scale, scale.ranks(observations))
    return replace(rules, encoder=replace(rules.encoder, tree=tree))


def _grow_tree(walks: Walks, scale: Scale, ranks: Points) -> Tree:
    """Split where it explains most of the values, until there are √steps leaves."""
    from sklearn.tree import DecisionTreeRegressor

    cases = walks.cases
    grower = DecisionTreeRegressor(
        max_leaf_nodes=math.isqrt(cases.size), min_samples_leaf=_FEWEST_STEPS, random_state=0
    )
    values = fit_values(walks, quick=True).of_steps
    # Sums of squares lose the differences between values that are far from 0, or tiny.
    values = (values - values.mean()) / (values.std() or 1)
    grown = grower.fit(ranks, np.round(values, 6), cases.weight).tree_
    nodes = zip(grown.feature, grown.threshold, grown.children_left, grown.children_right, strict=True)
    return Tree(
        tuple(
            Split(scale.features[at], scale.edges[at][int(rank)], int(low), int(high)) if low > 0 else None
            for at, rank, low, high in nodes
        )
    )
