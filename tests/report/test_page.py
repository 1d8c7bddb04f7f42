"""The page in a real browser. The `opened` fixture fails a test on any console message or request."""

import csv
import io
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rlpe_offline as rlpe
from rlpe_offline.spreadsheet import safe_csv

PHONE = {"width": 390, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return rlpe.write_report("sample:shop", tmp_path_factory.mktemp("shop") / "shop.html", by="channel")


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    return rlpe.write_report("sample:grid", tmp_path_factory.mktemp("grid") / "grid.html", gamma=0.95)


def rows(page, table="values"):
    """The texts of each row, without its plot and its tag."""
    return page.locator(f"#{table} tbody tr").evaluate_all(
        """(rows) => rows.map((row) => [...row.querySelectorAll("td:not(.plot)")].map(
            (cell) => cell.firstChild?.textContent ?? ""))"""
    )


def column(page, number, table="values"):
    return [row[number] for row in rows(page, table)]


def link(page, state, within="#values"):
    return page.locator(within).get_by_role("link", name=state, exact=True)


def chosen(page, state):
    """Waits until this state is open and has the focus."""
    page.wait_for_function(
        "(name) => document.activeElement.id === 'chosen' && document.activeElement.textContent === name",
        arg=state,
    )


def focused(page):
    return page.evaluate("() => document.activeElement.textContent")


def sort_by(page, heading):
    page.locator("#values").get_by_role("button", name=heading, exact=False).first.click()


def downloaded(page, table):
    with page.expect_download() as download:
        page.click(f"#{table} .download")
    assert download.value.suggested_filename == f"{table}.csv"
    return download.value.path().read_bytes()


def test_the_page_answers_in_the_readers_units(opened, shop):
    page = opened(shop)
    assert page.inner_text("h1") == "12.3% of sessions reach purchase"  # 185 of 1,500
    assert "The reward is 1 on entering purchase." in page.inner_text("#finding")
    sections = page.locator("section").evaluate_all("(all) => all.map(({ id }) => id)")
    assert sections == ["comparison", "states", "graph", "levers", "checks", "plan", "account"]
    assert "“channel = email” has the highest start value, 22.0%" in page.inner_text("#comparison")
    assert {"Start", "end, pays 1", "24% end"} <= {*page.locator(".graph.wide text").all_text_contents()}
    assert column(page, 0)[-4:] == ["payment error", "gift card", "help", "purchase"]  # the starved rank last
    assert "what reaching it pays counts in the states before it" in page.inner_text("#values")
    assert [row[:3] for row in rows(page, "logging-plan")] == [
        ["payment error", "13", "17"],
        ["gift card", "15", "15"],
        ["help", "22", "8"],
    ]
    assert "In all, 40 more steps would bring each to 30." in page.inner_text("#plan")


def test_a_difference_is_marked_clear_if_its_written_interval_leaves_out_0(opened, shop):
    page = opened(shop)
    page.get_by_text("Where they differ").click()
    page.click("#state-differences .more")
    spans = [span.replace("%", "").split(" to ") for span in column(page, 3, "state-differences")]
    marked = [row.locator(".tag").count() == 1 for row in page.locator("#state-differences tbody tr").all()]
    assert marked == [float(low) * float(high) > 0 for low, high in spans]
    assert {*marked} == {True, False}


def test_a_chosen_state_shows_its_ways_and_the_reader_walks_on(opened, shop):
    page = opened(shop)
    page.locator("#values tr", has=link(page, "cart", "td")).locator("td").last.click()
    chosen(page, "cart")
    assert page.url.endswith("#state=cart")
    assert [row[:3] for row in rows(page, "ways-out")[:3]] == [
        ["checkout", "54%", "279"],
        ["The episode ends", "24%", "124"],
        ["product", "22%", "113"],
    ]
    assert sum(map(int, column(page, 2, "ways-in"))) == 516  # as many come as leave
    link(page, "checkout", "#ways-out").click()
    chosen(page, "checkout")
    page.go_back()
    chosen(page, "cart")
    page.reload()
    chosen(page, "cart")


def test_the_ways_and_the_actions_each_add_up_to_the_value(opened, grid):
    values = dict(rlpe.evaluate("sample:grid", gamma=0.95).values.select("state", "value").rows())
    page = opened(grid)
    for state in ("A4", "C5"):
        page.locator(".map").get_by_role("link", name=state).click()
        chosen(page, state)
        for table in ("ways-out", "actions"):
            parts = pl.read_csv(downloaded(page, table))
            assert parts["probability"].sum() == pytest.approx(1)
            assert parts["adds"].sum() == pytest.approx(values[state])
        page.keyboard.press("Escape")


def test_the_keyboard_reaches_a_state_and_gets_its_place_back(opened, shop):
    page = opened(shop)
    page.focus("#values th:last-child button")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    chosen(page, "checkout")
    link(page, "payment", "#ways-out").press("Enter")
    chosen(page, "payment")
    page.keyboard.press("Escape")
    page.wait_for_url(shop.as_uri())
    assert focused(page) == "checkout"
    page.locator("#best-levers .more").press("Enter")
    assert focused(page) == column(page, 0, "best-levers")[5]


def test_a_state_in_the_graph_picks_out_its_arrows_and_can_be_chosen(opened, shop):
    page = opened(shop)
    box = page.locator(".graph.wide").get_by_role("link", name="checkout")
    box.hover()
    lit = page.locator(".graph.wide .arrow:not(.faded) text").all_text_contents()
    assert sorted(lit) == ["54%", "77%", "8.2%"]
    box.press("Enter")
    chosen(page, "checkout")


def test_an_address_that_names_no_state_says_so(opened, shop):
    assert "This page holds no such state." in opened(shop, address="#state=%3Cb%").inner_text("dialog")


def test_a_phone_cuts_no_number_and_a_tap_chooses_a_state(opened, shop):
    page = opened(shop, **PHONE)
    cut = """(root) => [...document.querySelectorAll(`${root} :is(td, th, svg)`)].filter((cell) =>
        cell.getBoundingClientRect().right > 390 || cell.scrollWidth > cell.clientWidth + 4).length"""
    page.evaluate("() => document.querySelectorAll('details').forEach((details) => (details.open = true))")
    assert page.evaluate("() => document.documentElement.scrollWidth") == 390
    assert page.evaluate(cut, "main") == 0
    graph = page.locator(".graph:visible svg")
    assert graph.evaluate("(svg) => svg.clientWidth / svg.viewBox.baseVal.width") > 0.85
    graph.get_by_role("link", name="cart").tap()
    chosen(page, "cart")
    assert page.evaluate(cut, "dialog") == 0
    link(page, "product", "#ways-in").tap()
    chosen(page, "product")
    page.get_by_role("button", name="Close").tap()
    page.wait_for_url(shop.as_uri())


def test_the_table_is_searched_and_sorted(opened, shop):
    page = opened(shop)
    sort_by(page, "Steps")
    assert column(page, 3)[:3] == ["1,624", "1,105", "759"]
    sort_by(page, "Steps")
    assert column(page, 3)[:3] == ["13", "15", "22"]
    sort_by(page, "State")
    assert column(page, 0)[:3] == ["cart", "category", "checkout"]
    for text, found in {
        "PAYM": ["payment", "payment error"],
        "error  pay": ["payment error"],
        "starved": ["gift card", "help", "payment error"],
        ".*": [],
    }.items():
        page.fill("#values input", text)
        assert column(page, 0) == found
    assert page.inner_text("#values output") == "0 of 0 that match “.*”"


def test_a_download_has_every_row_and_digit(opened, grid):
    fields = ["state", "value", "low", "high", "n", "status"]
    table = pl.read_csv(downloaded(opened(grid), "values")).select(fields).sort("state")
    values = rlpe.evaluate("sample:grid", gamma=0.95).values.select(fields)
    assert_frame_equal(table, values, rel_tol=1e-11, abs_tol=1e-14)


def test_a_download_is_as_safe_for_spreadsheets_as_any_other_csv(opened, report):
    def first_cells(content):
        return sorted(row[0] for row in csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")))

    log = pl.DataFrame({"state": ["=1+1", "@x", "-3", "-x", "'=y", 'a,"b"', "é\nf"], "reward": 1.5})
    page = opened(report(log, one_step=True))
    assert first_cells(downloaded(page, "values")) == first_cells(safe_csv(log))


def test_the_downloaded_policy_can_be_judged(opened, grid, write):
    page = opened(grid)
    page.get_by_text("The new policy").click()
    policy = write(downloaded(page, "policy"), "policy.csv")
    assert rlpe.compare("sample:grid", policy=policy, gamma=0.95).best == "policy.csv"


def test_print_has_every_row_on_white(opened, grid):
    page = opened(grid, color_scheme="dark")
    paper = "() => getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(paper) == "rgb(20, 24, 31)"
    page.evaluate(
        """() => addEventListener("beforeprint", () => (window.printed = [
            document.querySelectorAll("#values tbody tr").length,
            document.querySelectorAll("#logging-plan tbody tr").length,
            document.querySelectorAll("details:not([open])").length,
        ]))"""
    )
    link(page, "A3").focus()
    page.pdf()
    assert page.evaluate("() => window.printed") == [20, 27, 0]
    assert (len(rows(page)), focused(page)) == (10, "A3")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 900})  # A4 between its margins
    page.evaluate("() => dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate(paper) == "rgb(255, 255, 255)"
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 700


def test_the_page_forbids_the_network_and_other_scripts(opened, shop):
    asked = []

    class Listener(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Listener) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = opened(shop)
        page.evaluate(
            """async (url) => {
                document.body.append(Object.assign(document.createElement("script"), { text: "ran = true" }));
                await fetch(url).catch(() => {});
                await Object.assign(new Image(), { src: url }).decode().catch(() => {});
            }""",
            f"http://127.0.0.1:{server.server_port}/",
        )
        server.shutdown()
    assert asked == []
    assert page.evaluate("() => window.ran") is None
    assert any("Content Security Policy" in fault for fault in page.faults)
    page.faults.clear()


def test_labels_stay_text(opened, report, hostile_labels):
    labels, random = [*hostile_labels, "bell\x07\u202e\u2028x", "50%+#1"], np.random.default_rng(0)
    log = pl.DataFrame({name: random.choice(labels, 1200) for name in ("state", "action")}).with_columns(
        episode=pl.int_range(1200) // 6,
        reward=random.normal(size=1200),
        **{labels[0]: pl.Series(np.repeat(labels[:3], 400))},
    )
    page = opened(report(log, by=labels[0], finished=True))
    shown = {*hostile_labels, "bell\\x07\\u202e\\u2028x", "50%+#1"}
    assert {*column(page, 0)} == shown
    assert {f"({labels[0]}) = {label}" for label in labels[:3]} == {*column(page, 0, "sides")}
    assert {"__proto__", "<!--<script>"} <= {*page.locator(".graph text").all_text_contents()}
    for place, name in enumerate(column(page, 0)):
        page.locator("#values tbody a").nth(place).press("Enter")
        chosen(page, name)
        assert {*column(page, 0, "actions")} <= shown
        assert rows(page, "ways-in")
        page.keyboard.press("Escape")
        page.wait_for_url(lambda url: "#" not in url)
    assert page.locator("img").count() == 0
    assert page.locator("script[type=module], script:not([type])").count() == 1


def test_names_of_columns_and_files_stay_text(opened, report, write, hostile_labels):
    first, second = hostile_labels[1], hostile_labels[3]
    log = pl.DataFrame({first: [*"aabb"], second: [*"xyxy"], "episode": [1, 1, 2, 2], "reward": [1, 2, 3, 4]})
    page = opened(report(write(log.write_csv(), "a&amp;b {{1}}.csv"), state=[first, second]))
    assert f"Rows: {first}. Columns: {second}." in page.text_content("#states")
    assert "a&amp;b {{1}}.csv" in page.inner_text("#finding")
    assert first in page.text_content("#command")
    assert page.locator("img").count() == 0


def test_a_start_value_unlike_that_of_the_first_state_is_explained(opened, report):
    log = pl.DataFrame({"episode": sorted([*range(400)] * 5), "state": "waiting", "reward": 1})
    page = opened(report(log, finished=True))
    assert page.inner_text("h1").startswith("An episode lasts 5")
    assert float(column(page, 1)[0]) == pytest.approx((5 + 4 + 3 + 2 + 1) / 5, abs=0.05)
    assert "the mean over all visits to its state" in page.inner_text("#values")


def test_bins_show_their_ranges(opened, report):
    log = pl.DataFrame({"angle": [-0.5, 0.25, 0.75, 2.5], "reward": [4, 3, 2, 1]})
    page = opened(report(log, state="angle", edges={"angle": [0, 1]}, one_step=True, smoothing="none"))
    assert column(page, 0) == ["angle below 0", "angle 0 to 1", "angle from 1"]


ODD_LOGS = {
    "infinite values": (
        "episode,state,reward,next_state,truncated\n1,up,1,up,1\n2,down,-1,down,1\n3,fine,5,,0\n4,fine,5,new,1\n",
        {"smoothing": "none"},
        "There is no finite total for an episode",
        {"up": "inf", "down": "-inf", "new": "-"},
    ),
    "loose steps": (
        "state,reward,next_state\na,1,b\na,1,b\nc,0,a\nb,2,\nc,0,a\n",
        {"smoothing": "none"},
        "This log gives each state a value, but has no start value",
        {},
    ),
    "one state, no intervals": (
        "episode,state,reward\n1,only,7\n",
        {"intervals": False},
        "An episode is worth 7 on average",
        {"only": "7"},
    ),
    "known chances": (
        "state,next_state,chance,reward\nwell,well,0.9,1\nwell,ill,0.1,1\nill,ill,0.5,0.5\nill,dead,0.5,0.5\n",
        {"probability": "chance", "start": "well"},
        "From “well”, an episode is worth 11 on average",
        {"ill": "1"},
    ),
    "terminals alone": (
        "episode,state,reward\n1,won,3\n2,won,3\n",
        {"terminal": "won"},
        "An episode is worth 3",
        {},
    ),
    "weighted bandit": (
        "state,action,reward,w\n" + "1,a,0,0.5\n2,,1,1.5\n3,b,1,2\n" * 15,
        {"one_step": True, "survey_weight": "w", "intervals": False, "smoothing": "none", "policy": {1: "b"}},
        "Under the given policy, 87.5% of episodes would end with a reward of 1",
        {"1": "0%", "2": "100%"},
    ),
}


@pytest.mark.parametrize(("log", "options", "headline", "values"), ODD_LOGS.values(), ids=ODD_LOGS)
def test_odd_logs_get_a_whole_page(opened, report, write, log, options, headline, values):
    page = opened(report(write(log), **options))
    assert page.inner_text("h1").startswith(headline)
    assert values.items() <= dict(zip(column(page, 0), column(page, 1), strict=True)).items()
    if "inf" in values.values():
        sort_by(page, "Value")
        assert column(page, 0) == ["up", "fine", "down", "new"]
    page.evaluate("() => dispatchEvent(new Event('beforeprint'))")
    link(page, state := column(page, 0)[0]).click()
    chosen(page, state)
    assert not re.search(r"\b(None|null|nan|NaN)\b", page.inner_text("body"))


def test_many_long_labels_give_a_small_page_that_says_what_it_left_out(opened, report):
    number = pl.int_range(12_000)
    log = pl.select(
        state=pl.format("<" * 150 + "{}" + "<" * 150, number // 100),
        part=number % 100,
        episode=number // 4,
        reward=number % 7,
    )
    path = report(log, state=["state", "part"], intervals=False, finished=True)
    assert path.stat().st_size < 5e6
    page = opened(path)
    held = re.search(r"room for ([\d,]+) of the 12,000 rows", page.inner_text("#values .left-out"))[1]
    assert page.inner_text("#values output") == f"10 of {held} shown"
    page.click("#values .more")
    assert len({*column(page, 0)}) == len(rows(page)) > 100
    assert "of 12,000 states" in page.text_content("#graph")
    assert "Left out: 9,600 states" in page.text_content("#states")


def test_moves_without_room_are_pooled_so_that_the_chances_still_add_up(opened, report):
    random = np.random.default_rng(0)
    states = {name: random.integers(120, size=30_000) for name in ("state", "next_state")}
    log = pl.DataFrame(states).with_columns(reward=random.random(30_000))
    page = opened(report(log, gamma=0.5, intervals=False), address="#state=7")
    ways = pl.read_csv(downloaded(page, "ways-out"))
    assert ways.filter(kind="other").height == 1
    assert (ways["probability"].sum(), ways["n"].sum()) == (pytest.approx(1), log.filter(state=7).height)
    assert pl.read_csv(downloaded(page, "ways-in"))["n"].sum() == log.filter(next_state=7).height
