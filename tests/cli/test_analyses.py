import pytest

# From a, x pays 1 and y pays 3; each is taken half of the time. Then b pays 10 in the north, 20 in the south.
CHOICES = "episode,region,state,action,reward\n" + "".join(
    f"{n},{region},a,{action},{paid}\n{n},{region},b,,{bonus}\n"
    for n, (region, bonus, action, paid) in enumerate(
        [("north", 10, "x", 1), ("north", 10, "y", 3), ("south", 20, "x", 1), ("south", 20, "y", 3)] * 25
    )
)
# What follows `hall` is settled by the state before it.
WITH_MEMORY = "episode,state,reward\n" + "".join(
    f"{n},door{n % 2},0\n{n},hall,0\n{n},room{n % 2},{n % 2}\n" for n in range(200)
)


def test_check_names_the_state_that_needs_memory_and_can_gate(cli, write):
    log = write(WITH_MEMORY)
    assert cli("check", log, "--fail-on-doubt").code == 0
    ran = cli("check", log, "--smoothing", "none", "--fail-on-doubt")
    assert ran.code == 3
    assert "Verdict: doubtful" in ran.out
    assert "hall" in ran.out.partition("States where the previous state matters")[2]
    assert cli("check", log, "--json").json["markov_p"] < 0.01
    assert cli("check", log, "--csv", "--table", "markov").table["state"][0] == "hall"
    assert cli("check", log, "--history", "2", "--smoothing", "none", "--fail-on-doubt").code == 0


def test_a_comparison_accounts_for_the_rows(cli, write):
    ran = cli("compare", write(CHOICES), "--by", "region", "--where", "episode < 90")
    assert "200 read: 180 used, 20 left out by --where" in ran.out


def test_policies_are_compared(cli, write):
    write("state,action\na,y\n", "greedy.csv")
    args = ("compare", write(CHOICES), "--policy", "logged", "--policy", "greedy.csv", "--smoothing", "none")
    assert cli(*args, "--csv").table["difference"].to_list() == [pytest.approx(1)]
    assert [side["start_value"] for side in cli(*args, "--json").json["sides"]] == pytest.approx([17, 18])
    assert "Policies compared" in cli(*args).out


def test_segments_are_compared(cli, write):
    ran = cli("compare", write(CHOICES), "--by", "region", "--smoothing", "none")
    assert (float(ran.row("north")[1]), float(ran.row("south")[1])) == (12, 22)


def test_a_state_is_explained_by_its_actions_and_successors(cli, write):
    args = ("explain", write(CHOICES), "--of", "a", "--smoothing", "none")
    assert cli(*args).row("y") == ["y", "50%", "50", "ok", "18", "1"]
    assert cli(*args, "--csv").table["contribution"].sum() == pytest.approx(17)
    assert len(cli(*args, "--json", "--top", "1").json["actions"]) == 1


def test_the_start_is_explained_by_removal_effects(cli, write):
    table = cli("explain", write(CHOICES), "--smoothing", "none", "--csv").table
    assert table.filter(state="a")["removal_effect"].item() == pytest.approx(1)


@pytest.mark.parametrize("command", ["coverage", "check", "explain", "inspect"])
@pytest.mark.parametrize(
    ("log", "options"),
    [
        ("state,next_state,reward\na,b,1\na,b,1\nb,c,2\nb,c,2\n", []),
        ("episode,state,reward\n" + "1,a,1\n" * 200, ["--finished", "false", "--smoothing", "none"]),
        ("episode,state,reward\n1,a,0\n", ["--no-intervals", "--top", "0"]),
        ("episode,state,reward,w\n1,3,1e90,0.3\n2,3,-1e80,0.5\n", ["--survey-weight", "w", "--horizon", "2"]),
    ],
    ids=["loose", "endless", "one row", "huge and weighted"],
)
def test_odd_logs_are_drawn_like_any_other(cli, write, command, log, options):
    ran = cli(command, write(log), *options)
    assert (ran.code, ran.out[:4]) == (0, "Read"), ran.err
    assert not {"None", "nan"} & set(ran.out.replace("None is", "").split())


def test_report_writes_the_page_and_the_graph(cli, tmp_path):
    ran = cli("report", "sample:shop", "--by", "channel", "--out", "shop.html", "--dot", "shop.dot")
    assert (ran.code, ran.out, ran.err) == (0, "", "Wrote shop.html and shop.dot\n")
    assert "search engine" in (tmp_path / "shop.html").read_text(encoding="utf-8")
    assert "digraph" in (tmp_path / "shop.dot").read_text(encoding="utf-8")


def test_a_forecast_leads_with_its_answer_and_gives_both_tables(cli, write):
    args = ("forecast", write(CHOICES), "--steps", "2")
    assert cli(*args).out.startswith("In the next 2 steps, one new episode can expect to earn 17")
    assert cli(*args, "--csv").table["state"].to_list() == ["a", "b", None]
    assert cli(*args, "--csv", "--table", "rewards").table["total"].to_list() == pytest.approx([0, 2, 17])
    printed = cli(*args, "--json").json
    assert (printed["total"], printed["still_open"], len(printed["states"])) == (pytest.approx(17), 0, 3)


def test_a_forecast_needs_no_end_to_its_episodes(cli, write):
    log = write("episode,state,reward\n" + "".join(f"{n % 9},{'ab'[n % 2]},1\n" for n in range(90)))
    assert "no finite total" in cli("evaluate", log, "--finished", "false").err
    ran = cli("forecast", log, "--finished", "false", "--steps", "2")
    assert "can expect to earn 18" in ran.prose
    assert "no finite total" not in ran.err
