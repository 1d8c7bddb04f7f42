import pytest

MONDAY = "visit,state,reward\n1,a,1\n1,b,2\n"
TUESDAY = "visit,state,reward\n2,a,5\n2,b,6\n"


def start_value(cli):
    return cli("evaluate", "store", "--smoothing", "none", "--json").json["start_value"]


def test_a_store_is_filled_listed_and_emptied(cli, write):
    write(MONDAY, "monday.csv"), write(TUESDAY, "tuesday.csv")
    assert " added " in cli("ingest", "monday.csv", "--to", "store", "--episode", "visit").out
    again = cli("ingest", "monday.csv", "tuesday.csv", "--to", "store", "--csv").table
    assert again.select("outcome", "new_rows").rows() == [("unchanged", 0), ("added", 2)]
    assert start_value(cli) == pytest.approx(7)
    assert "2 sources, 4 rows" in cli("sources", "store").out
    name = cli("sources", "store", "--json").json["sources"][0]["source"]
    assert cli("remove", "store", name).out == f"Removed {name}: 2 rows\n"
    assert start_value(cli) == pytest.approx(11)


@pytest.mark.parametrize(("flag", "value"), [("--add", 7), ("--replace", 11)])
def test_a_changed_file_needs_add_or_replace(cli, write, flag, value):
    cli("ingest", write(MONDAY), "--to", "store", "--episode", "visit")
    refused = cli("ingest", write(TUESDAY), "--to", "store")
    assert (refused.code, flag in refused.err) == (1, True)
    assert cli("ingest", "log.csv", "--to", "store", flag).code == 0
    assert start_value(cli) == pytest.approx(value)


def test_listing_a_damaged_store_fails(cli, write, tmp_path):
    cli("ingest", write(MONDAY), "--to", "store", "--episode", "visit")
    for part in (tmp_path / "store").rglob("*.parquet"):
        part.write_bytes(part.read_bytes()[:-9])
    ran = cli("sources", "store")
    assert (ran.code, "damaged" in ran.out) == (1, True)
    assert "1 damaged source" in ran.err
