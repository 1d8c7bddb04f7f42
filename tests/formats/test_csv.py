"""A file as people really save it gives the result of a clean one, or a message that names the cause."""

import random

import pytest

import rlpe_offline as rlpe
from known_answers import values_of
from table_reading import cells

CLEAN = "episode,step,state,reward,done\n1,0,café,1.5,false\n1,1,B,2,true\n2,0,café,1000.25,true\n"
RIGHT = {"café": 501.875, "B": 2}
HEADER, *ROWS = CLEAN.splitlines()

SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands marks": CLEAN.replace(",", ";").replace(".", ",").replace("1000", "1.000"),
    "quoted thousands": CLEAN.replace("1000.25", '"1,000.25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": 'Sales "state" export, March\n\n' + CLEAN,
    "title that names a role": "State,,,,\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "header case and spaces": " Episode ID , STEP,State ,Reward,Done\n" + "\n".join(ROWS),
    "spaces after commas": CLEAN.replace(",", ", "),
    "all quoted": "\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.splitlines()),
    "spaces before quotes": "\n".join(
        ", ".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.splitlines()
    ),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "index column": "," + HEADER + "\n" + "".join(f"{i},{row}\n" for i, row in enumerate(ROWS)),
    "yes and no": CLEAN.replace("true", "Yes").replace("false", "no"),
    "1 and blank": CLEAN.replace("true", "1").replace("false", ""),
    "ids with .0": CLEAN.replace("1,1,B", "1.0,1.0,B"),
    "aligned with spaces": "".join(
        " ".join(f"{cell:>9}" for cell in line.split(",")) + "\r\n" for line in CLEAN.splitlines()
    ),
    "aligned, with a title and decimal commas": "Log of March\n\n"
    + CLEAN.replace(",", "  ").replace(".", ",")
    + "\n",
    "aligned, with a rule": CLEAN.replace(",", "  ").replace("done\n", "done\n-------  ----  -----\n"),
    "files joined by cat": "\n".join([HEADER, *ROWS[:2], HEADER, ROWS[2]]),
}


@pytest.mark.parametrize("way", SAVED)
def test_as_people_save_it(way, write):
    assert values_of(write(SAVED[way])) == pytest.approx(RIGHT)


def test_options_for_header_comment_and_separator(write):
    log = write("# by hand\n" + "\n# a remark\n".join(ROWS).replace(",", ":"))
    given = {"header": HEADER, "comment": "#", "separator": ":"}
    assert values_of(log, format_options=given) == pytest.approx(RIGHT)


@pytest.mark.parametrize("row", ["3,0,B,1,1\n", '3,0,"' + "B,\n" * 9 + '",1,1\n'], ids=["plain", "quoted"])
def test_threads_number_the_rows_alike(row, write, monkeypatch):
    monkeypatch.setattr("rlpe_offline_formats.csv.rows._SMALLEST_SHARE", 100)
    with pytest.raises(rlpe.DataError, match="row 105 .*too many cells"):
        rlpe.evaluate(write(CLEAN + row * 101 + "3,0,B,1,5,\n" + row))


def test_a_given_header_finds_the_separator_though_the_first_row_is_short(write):
    log = write("1 A\n1 B 2\n2 A 4\n")
    options = {"format_options": {"header": "episode,state,reward"}, "on_error": "skip"}
    assert values_of(log, **options) == {"A": 4, "B": 2}


def test_a_quotation_mark_within_a_cell_is_text(write):
    log = write('episode,state,reward\n1,5" disk,1\n2,B,2\n3,5" disk,5\n')
    assert values_of(log) == {'5" disk': 3, "B": 2}


def test_a_name_with_brackets_is_no_glob(write):
    assert values_of(write(CLEAN, "x[1].csv")) == pytest.approx(RIGHT)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("\n \n", "empty"),
        (HEADER + "\n", "no rows"),
        (CLEAN + "3,0,B,1,5,true\n", r"row 4 \(line 5\): too many cells"),
        (CLEAN + "3,0,B,1,true,,,,x\n", "too many cells"),
        (CLEAN + "3,0,B,1,5,\n", "too many cells"),
        (CLEAN + '3,0,"B,\nC",1,1\n' * 30_000 + "3,0,B,1,5,\n", "row 30004.*too many cells"),
        (CLEAN + "3,0,B,1,1\n" * 60_000 + "3,0,B,1,5,\n", "row 60004.*too many cells"),
        (CLEAN + "3,0,B", r"row 4 \(line 5\): the file is cut short"),
        (CLEAN + '3,0,"B,1,true\n4,0,B,1,true\n', "quotation mark"),
        (CLEAN.replace("step", "reward"), "could each be the reward"),
        (CLEAN.replace("1.5", '"1,500"').replace("1000.25", "3"), "--decimal"),
        (CLEAN.replace(",", ";").replace("1.5", "1.500").replace("1000.25", "3"), "--decimal"),
        (random.Random(0).randbytes(5000), "not a text file|not all|usual name"),
    ],
    ids=lambda case: str(case)[-24:],
)
def test_refusals_name_the_file_and_the_cause(content, message, write):
    with pytest.raises(rlpe.DataError, match=f"log.csv.*({message})"):
        rlpe.evaluate(write(content))


@pytest.mark.parametrize(("decimal", "value"), [(",", 1.5), (".", 1500)])
def test_the_decimal_option_settles_it(decimal, value, write):
    assert values_of(write('episode,state,reward\n1,A,"1,500"\n'), decimal=decimal) == {"A": value}


@pytest.mark.parametrize("written", ["(2.5)", "2.5-", "−2.5", " -2.5 ", "-25e-1"])
def test_ways_to_write_a_loss(written, write):
    assert values_of(write(f"episode,state,reward\n1,A,{written}\n")) == {"A": -2.5}


def test_another_column_can_settle_the_decimal_mark(write):
    assert values_of(write("episode;state;reward;rate\n1;A;1.500;0,5\n")) == {"A": 1500}


def test_a_bad_value_far_down_is_placed(write):
    rows = [f"{i},A,{'oops' if i == 50_000 else 1}\n" for i in range(1, 60_000)]
    with pytest.raises(
        rlpe.DataError, match=r"row 50000 \(line 50001\), column 'reward': 'oops' is not a number"
    ):
        rlpe.evaluate(write("episode,state,reward\n" + "".join(rows)))


def test_a_late_byte_of_another_encoding_names_the_option(write, monkeypatch):
    monkeypatch.setattr("rlpe_offline_formats.shared.files.SAMPLED_BYTES", 30)
    with pytest.raises(rlpe.DataError, match="-O encoding"):
        rlpe.evaluate(write(CLEAN.encode("cp1252")))


def test_an_endless_line_is_refused(write):
    with pytest.raises(rlpe.DataError, match="longer than 16 MB"):
        rlpe.evaluate(write("a," * 2**23 + "b"))


@pytest.mark.parametrize("seed", range(60))
def test_damage_never_gives_a_traceback(seed, write):
    pick, content = (
        random.Random(seed),
        bytearray((CLEAN + "\n".join(ROWS).replace("1,", "7,").replace("2,0", "8,0")).encode()),
    )
    for _ in range(pick.randint(1, 4)):
        at = pick.randrange(len(content))
        content[at : at + pick.randint(0, 3)] = pick.choice(
            [b'"', b",", b"\n", b"\r", b"\0", b"\xff", b";", b"*", b""]
        )
    try:
        assert rlpe.evaluate(write(bytes(content))).summary["steps"] <= 6
    except rlpe.RlpeError as error:
        assert "log.csv" in str(error)


@pytest.mark.parametrize("memory", ["1MB", "2GB"])
@pytest.mark.parametrize("separator", ";\t,")
def test_a_late_decimal_comma_settles_the_whole_file(memory, separator, write):
    rewards = ["0"] * 12_000 + ["1.250"] + ["0"] * 3_000 + ['"2,5"']
    log = write(f"state{separator}reward\n" + "".join(f"a{separator}{reward}\n" for reward in rewards))
    assert values_of(log, one_step=True, memory=memory)["a"] == pytest.approx(1252.5 / len(rewards))


@pytest.mark.parametrize(
    "rows",
    ["1,a\n" + "1,a,1\n" * 100_000 + "1,b,2,5\n" + "1,a,1\n" * 100_000, "1,a,1,\n" * 20 + "1,b,2,5\n"],
    ids=["beside a short row", "among trailing separators"],
)
def test_no_long_row_hides(rows, write):
    with pytest.raises(rlpe.DataError, match="too many cells"):
        rlpe.evaluate(write("episode,state,reward\n" + rows))


def test_a_row_of_data_is_not_taken_for_the_header(write):
    log = rlpe.load(write("user,page,amt\n1,home,1\n1,done,2\n"))
    assert values_of(log, episode="user", state="page", reward="amt") == {"home": 3, "done": 2}
    assert len(values_of(write("w1,w2,w3,w4\na,r,t,s\n"), wide="w1:w4", step_reward=1)) == 4


def test_a_row_with_few_cells_filled_is_not_blank(write):
    assert values_of(
        write("n1,n2,n3,n4,x,y\n,,,,q,10\nk,,,,q,0\n"), one_step=True, state="upper(x)", reward="2*y"
    ) == {"Q": 10}


def test_r_row_names(write):
    assert values_of(write('"episode"\t"state"\t"reward"\n"1"\t7\t"A"\t1\n"2"\t7\t"B"\t2\n')) == {
        "A": 3,
        "B": 2,
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_commas_in_text_do_not_hide_that_semicolons_leave_a_point_in_doubt(write, encoding):
    rows = "".join(f"{episode};A;red, green, blue, pink, grey, teal;1.234\n" for episode in range(9))
    log = write(f"episode;state;tags;reward\n{rows}".encode(encoding))
    with pytest.raises(rlpe.DataError, match="--decimal"):
        rlpe.evaluate(log)
    assert rlpe.evaluate(log, decimal=",").start_value == pytest.approx(1234)


def test_semicolons_in_text_leave_no_doubt_about_a_point(write):
    log = write("episode,state,tags,reward\n1,A,a;b;c;d;e;f;g;h;i;j,1.234\n")
    assert rlpe.evaluate(log).start_value == pytest.approx(1.234)


@pytest.mark.parametrize(("separator", "late"), [("\t", "0,5"), (",", '"0,5"')])
def test_a_decimal_comma_far_down_is_found_despite_a_title_with_other_marks(write, separator, late):
    rows = [("episode", "state", "reward"), *((str(n), "A", "0") for n in range(12_000)), ("x", "B", late)]
    log = write("Export,1.5,of March\n" + "".join(separator.join(row) + "\n" for row in rows))
    assert values_of(log) == pytest.approx({"A": 0, "B": 0.5})


@pytest.mark.parametrize(
    "header", ["episode,state", '"episode","state"', " Episode , State", "episode  state"]
)
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_a_repeated_header_is_no_row(header, mark, write):
    separator = "," if "," in header else " "
    log = write("".join(f"{mark}{header}\r\n{n}{separator}home\r\n{n}{separator}buy\r\n" for n in (1, 2)))
    assert list(cells(log).values())[:2] == [["1", "1", "2", "2"], ["home", "buy"] * 2]


def test_rows_that_only_resemble_the_header_are_kept(write):
    assert cells(write("episode,state\nepisode,home\n1,state\n"))["state"] == ["home", "state"]
    assert cells(write("state\nhome\nstate\n\ufeffstate\nbuy\n"))["state"] == ["home", "state", "buy"]
    assert len(values_of(write("a,b,c\nb,a,c\n"), wide="a:c", step_reward=1)) == 3


def test_a_later_header_in_another_order_is_refused(write):
    with pytest.raises(rlpe.DataError, match=r"line 3\).*second header"):
        values_of(write("episode,state\nx,home\nstate,episode\nhome,y\n"), step_reward=1)


@pytest.mark.parametrize(("row", "cause"), [("2    3", "too few"), ("2  New York  3", "too many")])
def test_aligned_cells_never_shift_in_silence(row, cause, write):
    with pytest.raises(rlpe.DataError, match=rf"line 4\).*{cause} cells"):
        values_of(write(f"episode state reward\n1  a  1\n1  b  1\n{row}\n"))


def test_spaces_within_one_column_part_nothing(write):
    assert cells(write("next state\nNew York\nLos Angeles\n")) == {"next state": ["New York", "Los Angeles"]}
    assert cells(write("path\na > b\na > c\n")) == {"path": ["a > b", "a > c"]}
    assert list(cells(write("user id,page seen\nu 1,my cart\n"))) == ["user id", "page seen"]


@pytest.mark.parametrize("separator", [" ", "\t", ","])
def test_r_write_table_of_some_rows(separator, write):
    lines = ['"episode"|"state"|"reward"', '"5"|1|"my cart"|1', '"x9"|1|"b"|2']
    assert values_of(write("\n".join(lines).replace("|", separator))) == {"my cart": 3, "b": 2}


@pytest.mark.parametrize("separator", [",", " ", ";"])
@pytest.mark.parametrize("label", ["NA", "EU", "x, NA, y"])
def test_a_bare_na_among_quoted_labels_is_empty(separator, label, write):
    log = write(f'"state"|"action"|"reward"\n"{label}"|NA|1\nNA|"go"|NA\n'.replace("|", separator))
    assert cells(log) == {"state": [label, None], "action": [None, "go"], "reward": ["1", None]}


@pytest.mark.parametrize("text", ['state,x\nNA,1\n"EU, west",2\n', '"state","x"\nNA,"1"\nEU,"2"\n'])
def test_na_among_bare_labels_is_a_label(text, write):
    assert cells(write(text))["state"][0] == "NA"


@pytest.mark.parametrize("separator", [",", "\t", "   "])
def test_a_file_without_a_header_loses_no_row(separator, write):
    log = write("007|home|1.5\n007|done|2\n8|home|0.5\n".replace("|", separator))
    by_position = rlpe.evaluate(
        log, episode="column_1", state="column_2", reward="column_3", smoothing="none"
    )
    assert by_position.start_value == pytest.approx(2)
    assert "first line is data" in by_position.summary["notes"][0]
    assert values_of(log, format_options={"header": "episode,state,reward"}) == {"home": 2, "done": 2}


def test_years_are_a_header(write):
    assert cells(write("name,2019,2020\nann,1,2\nbob,2,2\n"))["2020"] == ["2", "2"]


@pytest.mark.parametrize("first", ["1,home,5", "1,s,7"])
def test_a_first_row_that_is_like_the_others_names_no_columns(first, write):
    assert cells(write(f"{first}\n2,cart,0\n"))["column_1"] == ["1", "2"]
