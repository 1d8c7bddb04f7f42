import datetime as dt
import zipfile

import pytest
import xlsxwriter

from rlpe_offline import DataError, evaluate
from table_reading import cells, read, written

LOG = [["episode", "state", "reward"], [1, "a", 0.5], [1, "b", 2]]
TABLE = {"episode": [1, 1], "state": ["a", "b"], "reward": [0.5, 2.0]}


@pytest.fixture
def book(tmp_path):
    def write(edit=lambda sheet: None, name="log.xlsx", **sheets):
        with xlsxwriter.Workbook(tmp_path / name, {"default_date_format": "yyyy-mm-dd hh:mm"}) as workbook:
            for title, rows in sheets.items():
                sheet = workbook.add_worksheet(title)
                for number, row in enumerate(rows):
                    sheet.write_row(number, 0, row)
            edit(sheet)
        return tmp_path / name

    return write


def test_titles_margins_and_blank_rows_make_no_difference(book):
    rows = [["Visits", "by state", "2024", "draft"], [], LOG[0], LOG[1], [], LOG[2]]
    path = book(log=[[None, *row] for row in rows])
    assert cells(path) == TABLE
    assert read(path)["__line__"].to_list() == [4, 6]


@pytest.mark.parametrize("name", ["log", "log.csv", "log.xls"])
def test_a_workbook_is_known_under_any_name(book, name):
    assert cells(book(log=LOG, name=name)) == TABLE


def test_mixed_cells_keep_their_values(book):
    rows = [["state", "reward"], [7, 0.1234567890123456], ["007", "2"], ["NA", None], [True, 1]]
    assert cells(book(log=rows)) == {
        "state": ["7", "007", "NA", "true"],
        "reward": ["0.1234567890123456", "2", None, "1"],
    }


def test_a_thousand_typed_as_text_is_a_question(book):
    with pytest.raises(DataError, match="--decimal"):
        evaluate(book(log=[LOG[0], [1, "a", "1.160"], [1, "b", 598]]))


@pytest.mark.parametrize(("typed", "total"), [("n/a", 1.234), ("1,5", 2.734)])
def test_a_true_number_beside_text_is_never_taken_for_a_thousand(book, typed, total):
    result = evaluate(book(log=[LOG[0], [1, "a", typed], [1, "b", 1.234]]), smoothing="none")
    assert result.start_value == pytest.approx(total)


def test_opendocument_is_read(tmp_path):
    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    rows = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in LOG)
    with zipfile.ZipFile(tmp_path / "log.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="log">{rows}</table:table>')
    assert cells(tmp_path / "log.ods") == TABLE


def test_midnight_is_a_time_like_any_other(book):
    times = [dt.datetime(2024, 3, 4), dt.datetime(2024, 3, 4, 9, 30)]
    assert cells(book(log=[["time"], *([time] for time in times)])) == {"time": times}


def test_a_merged_cell_counts_in_each_of_its_rows(book):
    def merge(sheet):
        sheet.merge_range("A2:A3", 1)

    assert cells(book(merge, log=[LOG[0], [None, "a", 0.5], [None, "b", 2]])) == TABLE


def test_an_error_is_not_a_blank(book):
    path = book(lambda sheet: sheet.write_formula("C3", "=1/0", None, "#DIV/0!"), log=LOG)
    assert cells(path)["reward"] == ["0.5", "#DIV/0!"]


def test_a_formula_gives_its_result(book):
    assert cells(book(lambda sheet: sheet.write_formula("C3", "=1+1", None, 2), log=LOG)) == TABLE


@pytest.mark.parametrize("placeholder", [0, ""])
def test_a_formula_without_a_result_is_refused_where_it_matters(book, placeholder):
    with pytest.raises(DataError, match=r"Row 3, column 'reward'.*never been calculated"):
        read(book(lambda sheet: sheet.write_formula("C3", "=1+1", None, placeholder), log=LOG))
    aside = book(lambda sheet: sheet.write_formula("E3", "=1+1", None, placeholder), log=LOG)
    assert cells(aside)["reward"] == TABLE["reward"]


def test_the_one_sheet_with_a_log_is_found(book):
    assert cells(book(notes=[["Read me"]], states=[["state", "meaning"]], log=LOG, blank=[])) == TABLE


def test_two_sheets_with_logs_are_a_question(book):
    path = book(May=LOG, June=[row[:2] for row in LOG])
    with pytest.raises(DataError, match=r"'May' or 'June'.*-O sheet"):
        read(path)
    assert cells(path, sheet="may") == TABLE
    with pytest.raises(DataError, match="Did you mean 'June'"):
        read(path, sheet="Jume")


def test_a_sheet_without_a_header_takes_one(book):
    assert cells(book(log=LOG[1:]), header="episode,state,reward") == TABLE


def test_a_column_in_use_may_not_repeat(book):
    assert list(cells(book(log=[["state", "x", "x"], ["a", 1, 2]]))) == ["state", "x", "x_"]
    with pytest.raises(DataError, match="2 columns called 'state'"):
        read(book(log=[["state", "state"], ["a", "b"]]))


def test_a_stray_cell_far_away_is_refused_before_memory_runs_out(book):
    with pytest.raises(DataError, match="1,048,576 rows and 16,384 columns"):
        read(book(lambda sheet: sheet.write("XFD1048576", 1), log=LOG))


def test_empty_and_cut_workbooks_are_refused(book, tmp_path):
    with pytest.raises(DataError, match="'log' is empty"):
        read(book(log=[]))
    with pytest.raises(DataError, match="cut or damaged"):
        read(written(tmp_path / "cut.xlsx", book(log=LOG).read_bytes()[:2000]))
