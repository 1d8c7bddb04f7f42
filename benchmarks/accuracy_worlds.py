"""Models whose exact values are known, and logs simulated from them."""

from dataclasses import dataclass, replace
from importlib.metadata import distribution

import gymnasium
import numpy as np
import polars as pl
from scipy.sparse import csr_array

from rlpe_offline.counting.counts import Counts
from rlpe_offline.counting.sample import EpisodeSample

END = -1


@dataclass(frozen=True)
class World:
    """The first five arrays have one entry for each outcome of each (state, action), sorted by state."""

    state: np.ndarray
    action: np.ndarray
    after: np.ndarray  # the next state, or END
    chance: np.ndarray
    reward: np.ndarray
    start: np.ndarray
    logging: np.ndarray | None = None  # policies, as states × actions
    other: np.ndarray | None = None
    noise: float = 0.0  # the standard deviation of each reward
    value_range: tuple[float, float] | None = None  # where the rules of the game give one

    def chain(self, policy):
        size, weight, on = len(self.start), policy[self.state, self.action] * self.chance, self.after != END
        return csr_array((weight[on], (self.state[on], self.after[on])), shape=(size, size)).toarray()

    def values(self, policy, gamma, horizon=None):
        size, P = len(self.start), gamma * self.chain(policy)
        r = np.bincount(self.state, policy[self.state, self.action] * self.chance * self.reward, size)
        if horizon is None:
            return np.linalg.solve(np.eye(size) - P, r)
        values = np.zeros(size)
        for _ in range(horizon):
            values = r + P @ values
        return values

    def greedy(self, explore):
        """The best policy at γ = 0.99, which takes a random action with chance `explore`."""
        size, actions = len(self.start), self.action.max() + 1
        q = np.zeros((size, actions))
        for _ in range(500):
            y = self.reward + 0.99 * np.append(q.max(axis=1), 0)[self.after]
            q = np.bincount(self.state * actions + self.action, self.chance * y, q.size).reshape(q.shape)
        return (1 - explore) * np.eye(actions)[q.round(9).argmax(axis=1)] + explore / actions

    def exploring(self, logging, other):
        return replace(self, logging=self.greedy(logging), other=self.greedy(other))


def world_of(outcomes, start, **rest):
    """From (state, action, after, chance, reward) tuples."""
    state, action, after, chance, reward = np.array(sorted(outcomes), dtype=float).T
    start = np.asarray(start, dtype=float)
    return World(*(codes.astype(int) for codes in (state, action, after)), chance, reward, start, **rest)


def from_gymnasium(name, rules=None, **rest):
    game = gymnasium.make(name, **rules or {}).unwrapped
    outcomes = [
        (state, action, END if ends else after, chance, reward)
        for state, actions in game.P.items()
        for action, listed in actions.items()
        for chance, after, reward, ends in listed
    ]
    return world_of(outcomes, game.initial_state_distrib, **rest)


def random_walk(size=19):
    """Sutton and Barto's walk, where a step goes the other way one time in five. The right end pays 1."""
    outcomes = [
        (state, action, state + move if 0 <= state + move < size else END, chance, state + move == size)
        for state in range(size)
        for action, meant in enumerate((-1, 1))
        for move, chance in ((meant, 0.8), (-meant, 0.2))
    ]
    policies = {"logging": np.tile([0.5, 0.5], (size, 1)), "other": np.tile([0.45, 0.55], (size, 1))}
    return world_of(outcomes, np.eye(size)[size // 2], value_range=(0, 1), **policies)


def corridor(size=40):
    """Each step costs about 1 and nearly always leads on, so pooling states can only do harm."""
    outcomes = [
        (state, action, after, chance, -1)
        for state in range(size)
        for action, slip in enumerate((0.05, 0.3))
        for after, chance in ((state + 1 if state + 1 < size else END, 1 - slip), (state, slip))
    ]
    return world_of(outcomes, np.eye(size)[0], noise=0.5).exploring(0.8, 0.0)


def garnet(size=60, actions=3, branches=4):
    """A random sparse model with noisy rewards, where a step ends the episode one time in twelve."""
    rng = np.random.default_rng(1)
    outcomes = []
    for state, action in np.ndindex(size, actions):
        pay, chances = rng.normal(), rng.dirichlet(np.ones(branches)) * 11 / 12
        outcomes += [(state, action, END, 1 / 12, pay)]
        outcomes += [(state, action, rng.integers(size), chance, pay) for chance in chances]
    return world_of(outcomes, np.full(size, 1 / size), noise=1.0).exploring(0.7, 0.0)


def clickstream(size=1000, links=8):
    """Pages of very unequal popularity. A visit ends in a sale, which pays 1, or by leaving."""
    rng = np.random.default_rng(2)
    popularity = 1 / np.arange(1, size + 1) / (1 / np.arange(1, size + 1)).sum()
    outcomes = []
    for page in range(size):
        targets, appeal = rng.choice(size, links, p=popularity), rng.beta(2, 50)
        for banner in range(2):
            sale, leave = appeal * (1 + banner / 2), rng.uniform(0.08, 0.25)
            chances = rng.dirichlet(np.ones(links)) * (1 - sale - leave)
            outcomes += [(page, banner, END, sale, 1), (page, banner, END, leave, 0)]
            outcomes += [(page, banner, *link, 0) for link in zip(targets, chances, strict=True)]
    policies = {"logging": np.tile([0.6, 0.4], (size, 1)), "other": np.tile([0.2, 0.8], (size, 1))}
    return world_of(outcomes, popularity, value_range=(0, 1), **policies)


def bandit(slots=6, items=8):
    """One step, which pays 1 for a rare click. The other policy shows an item that was seldom logged."""
    rates = np.random.default_rng(3).beta(4, 46, (slots, items))
    outcomes = [
        (slot, item, END, rate if click else 1 - rate, click)
        for (slot, item), rate in np.ndenumerate(rates)
        for click in (0, 1)
    ]
    often = 0.6 ** np.arange(items)
    policies = {"logging": np.tile(often / often.sum(), (slots, 1)), "other": np.eye(items)[[4] * slots]}
    return world_of(outcomes, np.full(slots, 1 / slots), value_range=(0, 1), **policies)


def icu_sepsis():
    """The tables of the icu-sepsis package. Its last three states are death, survival and a sink."""
    tables = np.load(distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz"))
    T, size = tables["tx_mat"][:-3], len(tables["d_0"]) - 3
    state, action, after = outcomes = np.nonzero(T)
    expert = tables["expert_policy"][:size]
    return World(
        *(state, action, np.where(after < size, after, END), T[outcomes], tables["r_mat"][outcomes]),
        start=tables["d_0"][:size],
        logging=expert,
        other=np.full(expert.shape, 1 / expert.shape[1]),
        value_range=(0, 1),
    )


WORLDS = {
    "FrozenLake 4×4": lambda: from_gymnasium("FrozenLake-v1", value_range=(0, 1)).exploring(0.2, 0.05),
    "FrozenLake 8×8": lambda: from_gymnasium("FrozenLake8x8-v1", value_range=(0, 1)).exploring(0.2, 0.05),
    "CliffWalking, slippery": lambda: from_gymnasium("CliffWalkingSlippery-v1").exploring(0.2, 0.05),
    "Taxi": lambda: from_gymnasium("Taxi-v4").exploring(0.3, 0.1),
    "Random walk": random_walk,
    "Corridor": corridor,
    "Garnet": garnet,
    "Clickstream": clickstream,
    "Bandit": bandit,
    "ICU-Sepsis": icu_sepsis,
}


@dataclass(frozen=True)
class Log:
    """Finished episodes under the logging policy, one entry for each step."""

    world: World
    episode: np.ndarray
    time: np.ndarray
    outcome: np.ndarray
    reward: np.ndarray

    def counts(self, episodes, limit=None, shows_where_cut=True):
        """The first `episodes`, cut after `limit` steps."""
        return count_steps(self.steps(episodes, limit, shows_where_cut), *self.world.logging.shape)

    def steps(self, episodes, limit=None, shows_where_cut=True):
        """The same as a table, in order. `limit` may also have an entry for each episode."""
        world, limits = self.world, np.broadcast_to(np.inf if limit is None else limit, episodes)
        kept = np.flatnonzero(self.episode < episodes)
        kept = kept[self.time[kept] < limits[self.episode[kept]]]
        episode, outcome = self.episode[kept], self.outcome[kept]
        after = world.after[outcome]
        hidden = (self.time[kept] + 1 == limits[episode]) & (not shows_where_cut)
        return pl.DataFrame(
            {
                "episode": episode,
                "state": world.state[outcome],
                "action": world.action[outcome],
                "next_state": pl.Series(np.where(hidden, END, after)).replace(END, None),
                "ends": after == END,
                "reward": self.reward[kept],
            }
        )


def count_steps(steps, size, actions, terminal=False):
    """Count a table from `Log.steps`, with all its episodes as the sample, sooner than reading it would."""
    first = pl.col("episode").ne_missing(pl.col("episode").shift())
    steps = steps.cast(dict.fromkeys(("episode", "state", "action", "next_state"), pl.UInt32)).with_columns(
        first=first, linked=~first, n=pl.lit(1, pl.Int64), weight_sum=1.0, weight_sq_sum=1.0
    )
    steps = steps.with_row_index("time")
    episodes = steps.filter("first").select("state", "time", "n", "weight_sum", "weight_sq_sum")
    states = pl.DataFrame({"state": np.arange(size), "terminal": np.zeros(size, bool) | terminal})
    counts = Counts.from_groups(states, pl.Series(np.arange(actions)), steps, episodes)
    return replace(counts, sample=EpisodeSample(steps, episodes, timed=False))


def simulate(world, episodes, rng):
    edges = np.cumsum(world.logging[world.state, world.action] * world.chance)  # state s spans s to s + 1
    first = np.searchsorted(world.state, np.arange(len(world.start) + 1))
    episode, state = np.arange(episodes), rng.choice(len(world.start), episodes, p=world.start)
    steps = []
    while len(episode):
        drawn = np.searchsorted(edges, state + rng.random(len(state)))
        outcome = drawn.clip(first[state], first[state + 1] - 1)
        steps.append((episode, np.full(len(episode), len(steps)), outcome))
        going = world.after[outcome] != END
        episode, state = episode[going], world.after[outcome[going]]
    episode, time, outcome = map(np.concatenate, zip(*steps, strict=True))
    order = np.argsort(episode, kind="stable")
    episode, time, outcome = episode[order], time[order], outcome[order]
    return Log(
        world, episode, time, outcome, world.reward[outcome] + world.noise * rng.normal(size=len(time))
    )
