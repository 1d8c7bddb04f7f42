import pytest

from rlpe_offline.report import words


@pytest.mark.parametrize("width", [12, 40])
def test_long_labels_that_differ_in_the_middle_stay_apart(width):
    labels = [
        f"{'a' * 60}{middle}{'z' * 60}" for middle in ("x", "y", "x", "q" * 50 + "1" + "q" * 50, "q" * 101)
    ]
    short = words.distinct_labels(labels, width)
    assert short[0] == short[2]
    assert len(set(short)) == 4
    assert max(map(len, short)) <= width


def test_the_part_that_differs_is_shown():
    labels = [f"/shop/europe/outdoor/{kind}/reviews/newest/first-page" for kind in ("tents", "boots")]
    assert ["tent" in label for label in words.distinct_labels(labels, 30)] == [True, False]


@pytest.mark.parametrize(
    ("low", "high", "text"),
    [(-2.2, -0.04, "-2.2 to -0.04"), (0.003, 2.2, "0.003 to 2.2"), (-2.2, 0.04, "-2.2 to 0.0")],
)
def test_an_interval_that_leaves_out_0_is_not_rounded_to_it(low, high, text):
    assert words.interval(low, high) == text
