"""Five tasks with continuous observations, their logs, and their true values by Monte Carlo.

Four are Gymnasium's. Their dynamics are written here for many episodes at once, and `check_dynamics` holds
them to Gymnasium's own, step by step.
"""

from collections.abc import Callable
from dataclasses import dataclass

import gymnasium
import numpy as np
import polars as pl

GAMMA = 0.97
TRUTH_STEPS = 230  # γ to this power is under 0.001


@dataclass(frozen=True)
class Task:
    name: str
    actions: int
    limit: int  # an episode is cut after so many steps
    reset: Callable  # (random, n) → states
    step: Callable  # (random, states, actions) → states, rewards, terminated
    rule: Callable  # observations → a good action
    noise: tuple[float, float]  # how often the logged policy and the other one act at random
    observe: Callable = np.asarray

    def policy(self, other):
        noise = self.noise[other]
        return lambda seen: noise / self.actions + (1 - noise) * np.eye(self.actions)[self.rule(seen) * 1]

    def act(self, random, states, other):
        chances = self.policy(other)(self.observe(states))
        return (random.random((len(states), 1)) > chances.cumsum(1)[:, :-1]).sum(1)


def cart_pole(_, states, actions):
    _, speed, angle, spin = states.T
    push = (20.0 * actions - 10 + 0.05 * spin**2 * np.sin(angle)) / 1.1
    turn = (9.8 * np.sin(angle) - np.cos(angle) * push) / (0.5 * (4 / 3 - np.cos(angle) ** 2 / 11))
    states = states + 0.02 * np.column_stack([speed, push - turn * np.cos(angle) / 22, spin, turn])
    return states, np.ones(len(states)), (abs(states[:, 0]) > 2.4) | (abs(states[:, 2]) > np.pi / 15)


def mountain_car(_, states, actions):
    speed = (states[:, 1] + 0.001 * (actions - 1) - 0.0025 * np.cos(3 * states[:, 0])).clip(-0.07, 0.07)
    place = (states[:, 0] + speed).clip(-1.2, 0.6)
    speed[(place == -1.2) & (speed < 0)] = 0
    return np.column_stack([place, speed]), -np.ones(len(place)), (place >= 0.5) & (speed >= 0)


def acrobot(_, states, actions):
    def slope(at):
        upper, lower, upper_spin, lower_spin = at.T
        d1, d2, bend = 3.5 + np.cos(lower), 1.25 + np.cos(lower) / 2, np.sin(lower) / 2
        phi2 = 4.9 * np.sin(upper + lower)
        phi1 = 14.7 * np.sin(upper) + phi2 - bend * lower_spin * (lower_spin + 2 * upper_spin)
        turn = (actions - 1 + d2 / d1 * phi1 - bend * upper_spin**2 - phi2) / (1.25 - d2**2 / d1)
        return np.column_stack([upper_spin, lower_spin, -(d2 * turn + phi1) / d1, turn])

    k1 = slope(states)
    k2 = slope(states + 0.1 * k1)
    k3 = slope(states + 0.1 * k2)
    states = states + (k1 + 2 * k2 + 2 * k3 + slope(states + 0.2 * k3)) / 30
    states[:, 2:] = states[:, 2:].clip(-np.pi * np.array([4, 9]), np.pi * np.array([4, 9]))
    is_up = -np.cos(states[:, 0]) - np.cos(states[:, 0] + states[:, 1]) > 1
    return states, is_up - 1.0, is_up


def pendulum(_, states, actions):
    """With the torques −2, 0 and 2."""
    (angle, spin), torque = states.T, 2.0 * (actions - 1)
    cost = ((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
    spin = (spin + 0.05 * (15 * np.sin(angle) + 3 * torque)).clip(-8, 8)
    return np.column_stack([angle + 0.05 * spin, spin]), -cost, np.zeros(len(spin), bool)


def swing_up(seen):
    height, side, spin = seen.T
    pump = spin * (15 * (1 - height) - spin**2 / 2)
    return 2 * (np.where(height > 0.85, -5 * side - spin, pump) > 0)


def readings(random, states, actions):
    """Twenty readings drift. The action pushes the first, and only three bear on rewards and endings."""
    rewards = np.tanh(states[:, 0]) + 0.5 * np.cos(states[:, 1]) + 0.3 * random.normal(size=len(states))
    ends = random.random(len(states)) < 0.04 / (1 + np.exp(-2 * states[:, 2]))
    states = 0.95 * states + 0.3 * random.normal(size=states.shape)
    states[:, 0] += 0.1 * (2 * actions - 1)
    return states, rewards, ends


def uniform(low, high):
    return lambda random, n: random.uniform(low, high, (n, len(low)))


def with_sines(angles):
    def observe(states):
        waves = [wave(angle) for angle in states.T[:angles] for wave in (np.cos, np.sin)]
        return np.column_stack([*waves, states[:, angles:]])

    return observe


TASKS = [
    Task(
        "CartPole-v1", 2, 100, uniform([-0.05] * 4, 0.05), cart_pole,
        lambda seen: seen[:, 2] + 0.5 * seen[:, 3] > 0, (0.7, 0.4),
    ),
    Task(
        "MountainCar-v0", 3, 200, uniform([-0.6, 0], [-0.4, 0]), mountain_car,
        lambda seen: 2 * (seen[:, 1] > 0), (0.3, 0.1),
    ),
    Task(
        "Acrobot-v1", 3, 150, uniform([-0.1] * 4, 0.1), acrobot,
        lambda seen: 2 * (seen[:, 5] > 0), (0.4, 0.1), with_sines(2),
    ),
    Task(
        "Pendulum-v1", 3, 200, uniform([-np.pi, -1], [np.pi, 1]), pendulum,
        swing_up, (0.5, 0.2), with_sines(1),
    ),
    Task(
        "20 readings", 2, 100, lambda random, n: random.normal(size=(n, 20)), readings,
        lambda seen: seen[:, 0] < 1, (0.8, 0.3),
    ),
]  # fmt: skip


def check_dynamics(task):
    env, random = gymnasium.make(task.name).unwrapped, np.random.default_rng(0)
    states, log = simulate(task, 0, 500)
    for state, action in zip(states, log["action"], strict=True):
        env.reset()
        env.state = state.copy()
        seen, *outcome = env.step([2.0 * (action - 1)] if task.step is pendulum else action)[:3]
        after, *ours = task.step(random, state[None], np.array([action]))
        np.testing.assert_allclose([*seen, *outcome], np.r_[task.observe(after)[0], *ours], atol=1e-4)


def simulate(task, seed, steps):
    """Whole episodes under the logged policy, until there are `steps`. Returns their states and the log."""
    random, episodes = np.random.default_rng(seed), steps // 20
    states, episode, rows = task.reset(random, episodes), np.arange(episodes), []
    for age in range(1, task.limit + 1):
        actions = task.act(random, states, other=False)
        after, rewards, ends = task.step(random, states, actions)
        columns = {"episode": episode, "hidden": states, "observation": task.observe(states)}
        columns |= {"action": actions, "reward": rewards, "next_observation": task.observe(after)}
        rows.append(pl.DataFrame(columns | {"terminated": ends, "truncated": ~ends & (age == task.limit)}))
        states, episode = after[~ends], episode[~ends]
        if ends.all():
            break
    log = pl.concat(rows).sort("episode", maintain_order=True)
    log = log.filter(pl.col("episode") <= pl.col("episode").head(steps).max())
    return log["hidden"].to_numpy(), log.drop("hidden")


def returns(task, states, other, random):
    """One discounted return from each state, without a time limit."""
    earned, alive = np.zeros(len(states)), np.arange(len(states))
    for age in range(TRUTH_STEPS):
        states, rewards, ends = task.step(random, states, task.act(random, states, other))
        earned[alive] += GAMMA**age * rewards
        states, alive = states[~ends], alive[~ends]
    return earned


def truth(task, other, points=200, rollouts=100, starts=20_000):
    """Points from a log of their own, their values, the variance of those, and the start value."""
    random = np.random.default_rng(1)
    states = random.permutation(simulate(task, 10**6, 20_000)[0])[:points]
    earned = returns(task, states.repeat(rollouts, 0), other, random).reshape(points, rollouts)
    start = returns(task, task.reset(random, starts), other, random).mean()
    return task.observe(states), earned.mean(1), earned.var(1, ddof=1).mean() / rollouts, start
