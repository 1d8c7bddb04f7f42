import re
import shutil
import subprocess
from itertools import combinations, pairwise
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import rlpe_offline as rlpe
from rlpe_offline.report.charts.flow import main_flow
from rlpe_offline.report.charts.layout import Link, draw_flow, layer_graph


def of_paths(*paths, **options):
    rows = [(episode, state, 1) for episode, path in enumerate(paths) for state in path]
    return rlpe.evaluate(pl.DataFrame(rows, ["episode", "state", "reward"], orient="row"), **options)


def arrows(flow, detours=False):
    names = flow.states["state"]
    return {
        ("start" if move.source is None else names[move.source], names[move.target]): pytest.approx(
            move.chance
        )
        for move in flow.moves
        if move.is_detour == detours
    }


def test_chances_are_the_logged_shares():
    flow = main_flow(of_paths("aab", "ab", "a", "ba"))
    assert arrows(flow) == {
        ("start", "a"): 3 / 4,
        ("start", "b"): 1 / 4,
        ("a", "b"): 2 / 5,
        ("b", "a"): 1 / 3,
    }
    assert flow.states["state"].to_list() == ["a", "b"]
    assert flow.states["stays", "ends"].to_numpy() == pytest.approx(np.array([[1 / 5, 2 / 5], [0, 2 / 3]]))


def test_chances_follow_the_policy_and_lead_into_named_endings(write):
    log = write(
        "episode,state,action,reward,next_state,done\n1,a,x,1,won,1\n2,a,x,0,lost,1\n3,a,y,0,lost,1\n"
    )
    assert arrows(main_flow(rlpe.evaluate(log)))["a", "lost"] == 2 / 3
    flow = main_flow(rlpe.evaluate(log, policy={"a": "x"}))
    assert arrows(flow) == {("start", "a"): 1, ("a", "won"): 1 / 2, ("a", "lost"): 1 / 2}
    assert dict(flow.states["state", "prize"].rows()) == {"a": None, "won": 1, "lost": 0}


def test_hidden_states_leave_a_detour_and_the_ending_stays():
    flow = main_flow(of_paths("ababpqZ", "ababrZ", terminal="Z"), most=3)
    assert sorted(flow.states["state"]) == ["Z", "a", "b"]
    assert arrows(flow, detours=True) == {("b", "Z"): 1 / 2}
    assert flow.traffic_shown == pytest.approx(8 / 11, abs=0.01)


def test_a_tree_is_drawn_downward_without_crossings():
    links = [Link(0, 2, 1), Link(0, 1, 1), Link(1, 6, 1), Link(2, 5, 1), Link(1, 4, 1), Link(2, 3, 1)]
    layout = layer_graph([(40, 40)] * 7, links)
    assert layout.level[:7] == (0, 2, 2, 4, 4, 4, 4)
    pieces = [piece for route in layout.routes for piece in pairwise(route)]
    for (a, b), (c, d) in combinations(pieces, 2):
        assert (
            layout.level[a] != layout.level[c]
            or (layout.x[a] - layout.x[c]) * (layout.x[b] - layout.x[d]) >= 0
        )


def points_on(path):
    numbers = np.array(re.findall(r"-?[\d.]+", path), float).reshape(-1, 2)
    t = np.linspace(0, 1, 12)[:, None]
    weights = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    return np.vstack([weights @ numbers[at : at + 4] for at in range(0, len(numbers) - 1, 3)])


@pytest.mark.parametrize(("states", "length"), [(3, 9), (8, 20), (20, 3), (20, 1), (200, 10)])
def test_nothing_overlaps_however_tangled_the_log(states, length):
    paths = np.random.default_rng(states).integers(states, size=(150, length)).tolist()
    box = np.array([120, 44])
    drawing = draw_flow(main_flow(of_paths(*paths, finished=True)), tuple(box))
    middles, labels = np.array(drawing.middles), np.array([arrow.label_at for arrow in drawing.arrows])
    assert all((abs(one - other) >= box).any() for one, other in combinations(middles, 2))
    assert all((abs(one - other) >= (32, 14)).any() for one, other in combinations(labels, 2))
    for arrow in drawing.arrows:
        assert (abs(points_on(arrow.line)[:, None] - middles) >= box / 2 - 0.2).any(axis=2).all()
    assert drawing.width < 1500


def test_dot_has_loops_endings_and_starved_states():
    dot = of_paths("aab", "ab", min_count=3, smoothing="none", intervals=False).plot.dot()
    assert [line.strip(" ;") for line in dot.splitlines()[4:-1]] == [
        's0 [label="a\\n2.5\\nn = 3"]',
        's0 -> s0 [label="33%"]',
        's1 [label="b\\n1\\nn = 2, starved", style="rounded,dashed"]',
        'end1 [label="End", shape=plaintext]',
        's1 -> end1 [label="100%"]',
        'start -> s0 [label="100%"]',
        's0 -> s1 [label="67%"]',
    ]


def test_dot_escapes_what_graphviz_would_read():
    assert r'label="\\N \"x\" &amp;lt;\\\n' in of_paths(['\\N "x" &lt;\\']).plot.dot()


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_shows_labels_as_they_are(hostile_labels):
    dot = of_paths(hostile_labels).plot.dot().encode()
    svg = subprocess.run(["dot", "-Tsvg"], input=dot, capture_output=True, check=True).stdout
    assert {*hostile_labels} <= {text.text for text in ElementTree.fromstring(svg).findall(".//{*}text")}
