"""What a log means, written out row by row with no regard for speed, and random logs to try it on."""

import random
from collections import Counter, defaultdict

import polars as pl
import pytest

LABELS = ["a", "b", "c", "d", "T"]


def random_case(seed):
    """Episodes as lists of rows, and options under which they have one meaning."""
    pick = random.Random(seed)
    signs = pick.choice(["none", "terminated", "truncated", "both", "finished", "true", "false"])
    options = {"terminal": ["T"]} if signs != "none" and pick.random() < 0.5 else {}
    with_next, gaps, weighted = (pick.random() < 0.35 for _ in range(3))
    if signs in ("finished", "true", "false"):
        options["finished"] = "over" if signs == "finished" else signs == "true"
    if options.get("terminal") and pick.random() < 0.4:
        options["after_terminal"] = "restart"
    if pick.random() < 0.25:
        options["step_limit"] = 6
    if not with_next and pick.random() < 0.3:
        options |= {"reward_on": "enter"} | ({"step_limit": 5} if "step_limit" in options else {})
    if pick.random() < 0.3:
        options |= {"step_reward": -0.5, "reward_for": {"a": 2.0}}
    if weighted:
        options["weight"] = "times"
    episodes = []
    for episode in range(pick.randint(8, 25)):
        states = ["a", *pick.choices(LABELS + [None] * gaps, k=pick.randint(1, 6))]
        rows, times, flags = [], pick.randint(1, 4), [pick.random() < 0.5 for _ in range(2)]
        for step, state in enumerate(states[:-1]):
            last = step == len(states) - 2
            row = {"episode": episode, "step": step * 5, "state": state, "times": times}
            row |= {"action": pick.choice(["x", "y", None]), "reward": pick.choice([0.0, 1.0, 2.5, None])}
            row |= {"next_state": states[step + 1]} if with_next else {}
            row |= {"terminated": last and flags[0]} if signs in ("terminated", "both") else {}
            row |= {"truncated": last and flags[1]} if signs in ("truncated", "both") else {}
            rows.append(row | {"over": last and flags[0]})
        episodes.append(rows)
    return episodes, options


def _pieces(rows, options):
    """The episode up to its first terminal, and with `restart` the episodes that follow."""
    piece = []
    for row, after in zip(rows, [*rows[1:], None], strict=True):
        piece.append(row)
        terminals = options.get("terminal", [])
        enters = row.get("next_state") in terminals and (after is None or after["state"] != row["next_state"])
        if row["state"] in terminals or enters:
            yield piece, True
            piece = []
            if options.get("after_terminal") != "restart":
                return
    if piece:
        yield piece, False


def _last_row_ends(piece, options):
    """True, False (cut), "open", or "unless left"."""
    row = piece[-1]
    if len(piece) >= options.get("step_limit", 99) + (options.get("reward_on") == "enter"):
        return "open" if options.get("reward_on") == "enter" else False
    if "finished" in options:
        over = row["over"] if options["finished"] == "over" else options["finished"]
        return over or (False if row.get("next_state") else "open")
    if "terminated" in row:
        return row["terminated"]
    if "truncated" in row:
        return not row["truncated"]
    return "unless left" if row.get("next_state") else True


def _steps(piece, reached, options):
    unmarked = not (
        {"terminal", "finished"} & options.keys() or {"terminated", "truncated"} & piece[0].keys()
    )
    for row, after in zip(piece, [*piece[1:], None], strict=True):
        successor = row["next_state"] if "next_state" in row else after and after["state"]
        if row["state"] in options.get("terminal", []):
            successor, ends = None, True
        elif after is None:
            ends = False if reached else _last_row_ends(piece, options)
        else:
            ends = "unless left" if unmarked and "next_state" in row and successor else False
        if row["state"] is None or ends == "open":
            continue
        entering = options.get("reward_on") == "enter"
        arrival = options.get("step_reward", 0) + options.get("reward_for", {}).get(successor, 0)
        arrival += (after["reward"] or 0) if entering and after else 0
        yield {
            "key": [row["state"], row["action"], successor, ends],
            "leaving": 0 if entering else row["reward"] or 0,
            "arrival": arrival if successor else 0,
            "n": row["times"] if "weight" in options else 1,
        }


def _usual_arrival(step, steps, options):
    known = [s for s in steps if s["key"][2] not in (None, *options.get("terminal", [])) and not s["key"][3]]
    for width in (2, 1, 0):
        if alike := [s for s in known if s["key"][:width] == step["key"][:width]]:
            return sum(s["n"] * s["arrival"] for s in alike) / sum(s["n"] for s in alike)
    return 0


def naive_counts(episodes, options):
    """{(state, action, next state, ends): (n, mean, spread)} and {state: starts}."""
    pieces = [piece for rows in episodes for piece in _pieces(rows, options)]
    steps = [step for piece, reached in pieces for step in _steps(piece, reached, options)]
    left = {step["key"][0] for step in steps}
    for key in (step["key"] for step in steps if step["key"][3] == "unless left"):
        key[3] = key[2] not in left
    rewards = defaultdict(list)
    for step in steps:
        cut = step["key"][2] is None and not step["key"][3]
        arrival = _usual_arrival(step, steps, options) if cut else step["arrival"]
        rewards[tuple(step["key"])] += [step["leaving"] + arrival] * step["n"]
    groups = {}
    for key, paid in rewards.items():
        mean = sum(paid) / len(paid)
        groups[key] = (len(paid), mean, sum((one - mean) ** 2 for one in paid))
    starts = Counter()
    for piece, _ in pieces:
        starts[piece[0]["state"]] += piece[0]["times"] if "weight" in options else 1
    return groups, {state: n for state, n in starts.items() if state}


def labelled(counts):
    """`Counts` in the form that `naive_counts` gives."""
    states, actions = counts.states["state"].to_list(), counts.actions.to_list()
    groups = {
        (states[s], actions[a], None if following is None else states[following], ends): (n, mean, spread)
        for s, a, following, ends, n, _, _, mean, spread in counts.steps.rows()
    }
    return groups, {state: n for state, n in zip(states, counts.states["starts"], strict=True) if n}


def assert_same(found, expected):
    assert found[0].keys() == expected[0].keys()
    for key, figures in expected[0].items():
        assert found[0][key] == pytest.approx(figures, abs=1e-9), key
    assert found[1] == expected[1]


def frame_of(episodes):
    labels = {"state": pl.String, "action": pl.String, "reward": pl.Float64}
    return pl.DataFrame(
        [row for rows in episodes for row in rows], schema_overrides=labels, infer_schema_length=None
    )
