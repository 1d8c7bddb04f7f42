"""Logs written as lists of episodes, and plain loops that work answers out from them.

An episode is a list of (state, action, reward). If it was cut, its last entry is CUT.
"""

import random

import numpy as np
import polars as pl

CUT = "cut"
END = None

# state: {action: [(chance, next state, reward), ...]}
WORLD = {
    "a": {"x": [(0.6, "b", 0), (0.3, "c", 1), (0.1, END, 0)], "y": [(0.5, "a", -1), (0.5, "c", 0)]},
    "b": {"x": [(0.5, "a", 0), (0.5, END, 4)], "y": [(0.7, "c", 1), (0.3, "b", 0)]},
    "c": {"x": [(0.4, "b", 2), (0.3, "a", 0), (0.3, END, -2)], "y": [(0.8, "c", 1), (0.2, END, 0)]},
}
EVEN = {state: {"x": 0.5, "y": 0.5} for state in WORLD}
MOSTLY_X = {state: {"x": 0.7, "y": 0.3} for state in WORLD}


def sample(count, seed=0, policy=EVEN, limit=lambda rng: 10**9):
    rng, episodes = random.Random(seed), []
    for _ in range(count):
        state, steps, most = "a", [], limit(rng)
        while state is not END and len(steps) < most:
            (action,) = rng.choices(list(policy[state]), policy[state].values())
            outcomes = WORLD[state][action]
            ((_, after, reward),) = rng.choices(outcomes, [chance for chance, *_ in outcomes])
            steps.append((state, action, reward))
            state = after
        episodes.append(steps if state is END else [*steps, CUT])
    return episodes


def true_values(policy=EVEN, gamma=1.0, horizon=500):
    values = dict.fromkeys([*WORLD, END], 0.0)
    for _ in range(horizon):
        values = {END: 0.0} | {
            state: sum(
                policy[state][action] * chance * (reward + gamma * values[after])
                for action, outcomes in actions.items()
                for chance, after, reward in outcomes
            )
            for state, actions in WORLD.items()
        }
    return values


def path(states, reward=0):
    """An episode without actions that pays at its last step."""
    return [(state, None, reward * (at == len(states) - 1)) for at, state in enumerate(states)]


def two_kinds(count, seed=0):
    """`m` is two states under one name: after `a` it leads to a win, and after `b` it does not."""
    rng = random.Random(seed)
    return [path("amnw", 1) if rng.random() < 0.5 else path("bmnl") for _ in range(count)]


def frame(episodes, **of_episodes):
    rows = [
        (number, *step, at == len(episode) - 1, *(column[number] for column in of_episodes.values()))
        for number, episode in enumerate(episodes)
        for at, step in enumerate(episode)
        if step != CUT
    ]
    names = ["episode", "state", "action", "reward", "terminated", *of_episodes]
    table = pl.DataFrame(rows, names, orient="row", infer_schema_length=None)
    return table.drop("action") if table["action"].is_null().all() else table


def total(steps, gamma=1.0, horizon=None):
    return sum(gamma**lag * reward for lag, (*_, reward) in enumerate(steps[:horizon]))


def visit_returns(episodes, state, gamma=1.0, horizon=None):
    """The return after each visit, in a list for each episode that has one, by the episode's number."""
    found = {
        number: [total(episode[at:], gamma, horizon) for at, step in enumerate(episode) if step[0] == state]
        for number, episode in enumerate(episodes)
    }
    return {number: returns for number, returns in found.items() if returns}


def logged_chain(episodes):
    """The states, the matrix between them, and what each move (last, the end) adds to a mean reward."""
    states = sorted({step[0] for episode in episodes for step in episode})
    moves, paid = np.zeros((2, len(states), len(states) + 1))
    for episode in episodes:
        codes = [states.index(step[0]) for step in episode]
        for here, there, (*_, reward) in zip(codes, [*codes[1:], -1], episode, strict=True):
            moves[here, there] += 1
            paid[here, there] += reward
    steps = moves.sum(axis=1, keepdims=True)
    return states, (moves / steps)[:, :-1], paid / steps


def by_state(table, column):
    return dict(table.select("state", column).rows())


def said(analysis, words):
    return any(words in finding for finding in analysis.findings)
