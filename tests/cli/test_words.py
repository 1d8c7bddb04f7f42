import math

import pytest
from rich.cells import cell_len

import rlpe_offline as rlpe
from rlpe_offline.report import words


@pytest.mark.parametrize(
    ("value", "low", "high", "text"),
    [
        (0.19861, 0.09436, 0.30286, "0.20 (0.09 to 0.30)"),
        (0.185612, 0.17871, 0.19243, "0.1856 (0.1787 to 0.1924)"),
        (-7.2, -256.4, 242.0, "-7 (-256 to 242)"),
        (1e9 + 0.123, 1e9, 1e9 + 0.25, "1,000,000,000.12 (1,000,000,000.00 to 1,000,000,000.25)"),
        (-0.0001, -0.5, 0.5, "0.00 (-0.50 to 0.50)"),
        (2.5e-10, 1e-10, 4e-10, "2.5e-10 (1e-10 to 4e-10)"),
        (3.0, -math.inf, math.inf, "3.000 (unbounded)"),
        (1 / 3, None, None, "0.3333"),
        (100.0, None, None, "100"),
        (1e20, None, None, "1e+20"),
        (math.nan, None, None, "undefined"),
        (None, None, None, "-"),
    ],
)
def test_digits_follow_the_width_of_the_interval(value, low, high, text):
    assert words.with_interval(value, low, high) == text


def test_a_share_is_never_rounded_to_none_or_all():
    shares = [0, 0.0004, 0.0085, 0.47, 0.996, 0.9999, 1, -0.25]
    assert list(map(words.percent, shares)) == [
        "0%",
        "<0.1%",
        "0.9%",
        "47%",
        "99.6%",
        ">99.9%",
        "100%",
        "-25%",
    ]


def test_counts_and_lists_read_as_english():
    assert [words.count(n, "step") for n in (1, 4722, 2.54)] == ["1 step", "4,722 steps", "2.5 steps"]
    assert words.listed(["a", "b", "c"]) == "a, b and c"
    assert words.listed(["a"], 1001) == "a and 1,000 more"


def test_hidden_characters_are_written_out():
    assert words.visible("a\x1b[2J\n\u202eb\x9b") == "a\\x1b[2J\\n\\u202eb\\x9b"
    assert words.visible("café 東京\xa0👩\u200d💻") == "café 東京\xa0👩\u200d💻"


@pytest.mark.parametrize(
    "middle", ["x" * 100, "界" * 100, "e\u0301" * 100_000], ids=["plain", "wide", "combining"]
)
def test_a_long_label_keeps_both_ends(middle):
    short = words.label(f"start{middle}end", 20)
    assert short.startswith("start")
    assert short.endswith("end")
    assert cell_len(short) <= 20


def test_the_command_leaves_out_defaults_and_what_a_sample_brings():
    summary = rlpe.evaluate("sample:shop", gamma=0.9, finished=False).summary
    assert words.command_for(summary) == "rlpe evaluate sample:shop --finished false --gamma 0.9"


@pytest.mark.parametrize(
    "command", [["evaluate"], ["coverage"], ["inspect"], ["explain"], ["check"], ["compare", "--by", "kind"]]
)
def test_labels_stay_text_in_every_view(cli, write, command):
    rows = (f"{n},[bold]a:smile:,[/x],1,k\x07{n % 2}\n{n},b\x1b[2Jc,\u202ey,{n},\n" for n in range(6))
    ran = cli(*command, write("episode,state,action,reward,kind\n" + "".join(rows)))
    assert ran.code == 0
    assert "[bold]a:smile:" in ran.out
    assert "b\\x1b[2Jc" in ran.out
    assert all(line.isprintable() for line in (ran.out + ran.err).split("\n"))


def test_csv_is_safe_for_a_spreadsheet(cli, write):
    ran = cli("evaluate", write("episode,state,reward\n1,=1+1,-1\n"), "--csv")
    assert ran.table.select("state", "value").row(0) == ("'=1+1", pytest.approx(-1))
