"""The estimator once more, with dictionaries and one dense solve, straight from the steps."""

from collections import Counter, defaultdict

import numpy as np

from model.tiny_logs import CUT, END

HUB = "the hub"


def logged_moves(steps, terminals):
    """For each pair, its mean reward and its chance of going on to each state."""

    def onward(afters):
        return [after for after in afters if after not in (END, CUT) and not isinstance(after, tuple)]

    def open_ones(afters):
        return [after for after in onward(afters) if after not in terminals]

    moves = {}
    for pair in {step[:2] for step in steps}:
        rewards, afters = zip(*(step[2:] for step in steps if step[:2] == pair), strict=True)
        stand_ins = open_ones(afters) or open_ones([step[3] for step in steps if step[0] == pair[0]]) or [HUB]
        chances = Counter(onward(afters))
        for after in stand_ins:
            chances[after] += afters.count(CUT) / len(stand_ins)
        moves[pair] = np.mean(rewards), {after: count / len(afters) for after, count in chances.items()}
    return moves


def mixes(steps, policy):
    """Each state's chance of each logged action."""
    mix = defaultdict(dict)
    for state in {step[0] for step in steps}:
        actions = [step[1] for step in steps if step[0] == state]
        wanted = policy.get(state, {})
        lacking = 1 - sum(wanted.get(action, 0) for action in set(actions))
        for action in set(actions):
            mix[state][action] = wanted.get(action, 0) + lacking * actions.count(action) / len(actions)
    return mix


def naive_values(steps, gamma, beta=0.0, policy=None, terminals=("goal",), horizon=None):
    """The value of each state that has steps."""
    moves, mix = logged_moves(steps, terminals), mixes(steps, policy or {})
    n = Counter(step[0] for step in steps)
    at = {state: index for index, state in enumerate({*n, HUB, *(s for _, to in moves.values() for s in to)})}
    r, P = np.zeros(len(at)), np.zeros((len(at), len(at)))
    for (state, action), (reward, chances) in moves.items():
        r[at[state]] += mix[state][action] * reward
        for after, chance in chances.items():
            P[at[state], at[after]] += mix[state][action] * chance
    weight = np.array([0 if s in terminals else beta / (n[s] + beta) if n[s] else 1 for s in at])
    pool = np.array([0 if s in terminals else n[s] / (n[s] + beta) if n[s] else 0 for s in at])
    smoothing = np.diag(1 - weight) + np.outer(weight, pool / pool.sum())
    r, P = smoothing @ r, gamma * smoothing @ P
    if horizon is None:
        values = np.linalg.solve(np.eye(len(at)) - P, r)
    else:
        values = sum(np.linalg.matrix_power(P, power) @ r for power in range(horizon))
    return {state: values[at[state]] for state in n}
