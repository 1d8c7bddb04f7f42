import pytest

import rlpe_offline as rlpe


def states(log, **options):
    return set(map(str, rlpe.evaluate(log, step_reward=1, **options).values["state"]))


@pytest.mark.parametrize(
    "rows",
    [["1,2,3", "2,NA,NA"], ["1,NA,3", "NULL,2,"], ["a,b,c", "b,NA,NA"], ["NA,a,b", "a,b,NA"]],
    ids=str,
)
@pytest.mark.parametrize("layout", ["wide", "path"])
def test_padding_is_no_state(rows, layout, write):
    if layout == "wide":
        found = states(write("\n".join(["x,y,z", *rows, ""])), wide="x:z")
    else:
        found = states(
            write("\n".join(["id,p", *("1," + r.replace(",", " > ") for r in rows), ""])), path="p"
        )
    assert found == set(",".join(rows).split(",")) - {"NA", "NULL", ""}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("x,y,z\nEU,NA,AS\nEU,NA,NA\n", {"wide": "x:z"}),
        ("x,y,z\nEU,AS,NA\nEU,NA,\n", {"wide": "x:z"}),
        ("id,p\n1,EU > AS > NA\n2,EU > NA\n", {"path": "p"}),
        ("x,y,z\nEU,AS,NA\nEU,NA,NA\n", {"wide": "x:z", "reward_for": {"NA": 1}}),
    ],
)
def test_north_america_is_a_state(text, options, write):
    assert states(write(text), **options) == {"EU", "AS", "NA"}


def test_a_range_may_run_backwards(write):
    log = write("id,m3,m2,m1\n1,c,b,a\n")
    moves = rlpe.evaluate(log, wide="m1:m3", step_reward=1).transitions.drop_nulls("next_state")
    assert sorted(moves.select("state", "next_state").rows()) == [("a", "b"), ("b", "c")]
