import polars as pl


def test_the_screen_leads_with_the_answer(cli):
    ran = cli("improve", "sample:grid", "--top", 3)
    assert ran.out.startswith("Changing the action in ")
    assert "What to change (3 of " in ran.out
    assert max(map(len, ran.out.splitlines())) <= 80


def test_the_help_offers_no_policy(cli):
    assert "\n  --policy" in cli("evaluate", "--help").out
    assert "\n  --policy" not in cli("improve", "--help").out


def test_json_csv_and_the_file_agree(cli):
    found = cli("improve", "sample:grid", "--json", "--out", "policy.csv").json
    assert 0 < found["gain_low"] < found["gain"] < found["gain_high"]
    assert pl.read_csv("policy.csv").to_dicts() == found["policy"]
    changes = cli("improve", "sample:grid", "--csv")
    assert changes.table["state"].to_list() == [change["state"] for change in found["changes"]]
    assert found["findings"][0] in changes.err
