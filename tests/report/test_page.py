"""The page in a real browser. The `opened` fixture fails a test on any console message or request."""

import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import polars as pl
import pytest

import rlpe_offline as rlpe


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return rlpe.write_report("sample:shop", tmp_path_factory.mktemp("shop") / "shop.html", by="channel")


def column(page, number, table="#state-table"):
    return page.locator(f"{table} tbody td:nth-child({number})").all_text_contents()


def texts(page, chart):
    return page.locator(f"#chart-{chart} svg text").all_text_contents()


def ids(page, selector):
    return [element.get_attribute("id") for element in page.locator(selector).all()]


def sort_by(page, heading):
    page.locator("#state-table").get_by_role("button", name=heading).click()


def tooltip_at(page, element):
    element.scroll_into_view_if_needed()
    element.hover(force=True)
    return page.locator("#vg-tooltip-element.visible").text_content()


def test_the_page_gives_the_finding_and_draws_every_chart(opened, shop):
    page = opened(shop)
    assert page.inner_text("h1") == "An episode is worth 0.123 on average"  # 185 purchases in 1,500 sessions
    assert "The reward is 1 on entering purchase." in page.inner_text("header")
    assert ids(page, "section") == [
        "values",
        "graph",
        "coverage",
        "checks",
        "comparison",
        "states",
        "account",
    ]
    assert {"payment", "n = 221"} <= {*texts(page, "values")}
    assert {"Start", "end, pays 1", "24% end"} <= {*texts(page, "graph")}  # 124 of 516 leave from the cart
    assert texts(page, "coverage").count("starved") == 3
    assert "checkout" in texts(page, "monte_carlo")
    assert "1,500" in texts(page, "learning_curve")
    assert {"email", "ads", "search engine"} <= {*texts(page, "comparison")}
    assert "email − ads" in texts(page, "differences")
    assert "--history" in page.locator("#checks code").all_text_contents()
    assert column(page, 1, "#to-log") == ["payment error", "gift card", "help"]
    assert column(page, 3, "#to-log") == ["17", "15", "8"]

    spans = [[float(end) for end in span.split(" to ")] for span in column(page, 4, "#comparison")]
    assert column(page, 5, "#comparison") == ["yes" if low * high > 0 else "no" for low, high in spans]
    assert {"yes", "no"} == {*column(page, 5, "#comparison")}


def test_the_table_is_searched_and_sorted(opened, shop):
    page = opened(shop)
    assert column(page, 1)[0] == "product"
    sort_by(page, "Steps")
    assert column(page, 4)[:3] == ["1,624", "1,105", "759"]
    sort_by(page, "Steps")
    assert column(page, 4)[:3] == ["13", "15", "22"]
    sort_by(page, "State")
    assert column(page, 1)[:3] == ["cart", "category", "checkout"]
    page.fill("#search", "PAY")
    assert column(page, 1) == ["payment", "payment error"]
    page.fill("#search", "starved")
    assert column(page, 1) == ["gift card", "help", "payment error"]
    page.fill("#search", ".*")
    assert page.inner_text("#matches") == "No state matches"


def test_pointing_at_a_state_picks_out_its_arrows(opened, shop):
    page = opened(shop)
    graph = page.locator("#chart-graph")
    assert "Steps logged279" in tooltip_at(page, graph.get_by_text("checkout")).replace(":", "").replace(
        "\n", ""
    )
    lit = graph.locator("text[opacity='1']").all_text_contents()
    assert sorted(lit) == ["54%", "77%", "8.2%"]


def test_a_phone_needs_no_sideways_scrolling_of_the_page(opened, shop):
    page = opened(shop, width=360)
    assert page.evaluate("() => document.documentElement.scrollWidth") == 360
    assert page.locator("#chart-values svg").bounding_box()["width"] <= 360
    page.set_viewport_size({"width": 900, "height": 900})
    page.wait_for_selector("body[data-drawn='900']")
    assert page.locator("#chart-values svg").bounding_box()["width"] > 800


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
    labels, random = [*hostile_labels, "bell\x07\u202e\u2028x"], np.random.default_rng(0)
    log = pl.DataFrame({name: random.choice(labels, 1200) for name in ("state", "action")}).with_columns(
        episode=pl.int_range(1200) // 6,
        reward=random.normal(size=1200),
        **{labels[0]: pl.Series(np.repeat(labels[:3], 400))},
    )
    page = opened(report(log, by=labels[0]))
    shown = {*hostile_labels, "bell\\x07\\u202e\\u2028x"}
    assert {*column(page, 1)} == shown
    assert shown <= {*texts(page, "values")} & {*texts(page, "coverage")} & {*texts(page, "monte_carlo")}
    assert {*labels[:3]} <= {*texts(page, "comparison")}
    assert {"__proto__", "constructor", "<!--<script>"} <= {*texts(page, "graph")}
    assert labels[1] in tooltip_at(page, page.locator("#chart-values").get_by_text(labels[1]))
    assert page.locator("img").count() == 0
    assert page.locator("script[type=module], script:not([type])").count() == 2


def test_names_of_columns_and_files_stay_text(opened, report, write, hostile_labels):
    first, second = hostile_labels[1], hostile_labels[3]
    log = pl.DataFrame({first: [*"aabb"], second: [*"xyxy"], "episode": [1, 1, 2, 2], "reward": [1, 2, 3, 4]})
    page = opened(report(write(log.write_csv(), "a&amp;b {{1}}.csv"), state=[first, second]))
    assert f"Rows: {first}. Columns: {second}." in texts(page, "map")
    assert "a&amp;b {{1}}.csv" in page.inner_text("header")
    assert first in page.inner_text("#command")
    assert page.locator("img").count() == 0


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
    "terminals alone": (
        "episode,state,reward\n1,won,3\n2,won,3\n",
        {"terminal": "won"},
        "An episode is worth 3",
        {},
    ),
    "weighted bandit": (
        "state,action,reward,w\n" + "1,a,0,0.5\n2,,1,1.5\n3,b,1,2\n" * 15,
        {"one_step": True, "survey_weight": "w", "intervals": False, "smoothing": "none", "policy": {1: "b"}},
        "An episode is worth 0.875 on average",
        {"1": "0", "2": "1"},
    ),
}


@pytest.mark.parametrize(("log", "options", "headline", "values"), ODD_LOGS.values(), ids=ODD_LOGS)
def test_odd_logs_get_a_whole_page(opened, report, write, log, options, headline, values):
    page = opened(report(write(log), **options))
    assert page.inner_text("h1").startswith(headline)
    assert values.items() <= dict(zip(column(page, 1), column(page, 2), strict=True)).items()
    assert page.locator(".chart").count() == page.locator(".chart svg").count() > 0
    assert not re.search(r"\b(None|null|nan|NaN)\b", page.inner_text("body"))
    if "inf" in values.values():
        sort_by(page, "Value")
        assert column(page, 1) == ["up", "fine", "down", "new"]


def test_many_long_labels_give_a_small_page_that_says_what_it_left_out(opened, report):
    number = pl.int_range(12_000)
    log = pl.select(
        state=pl.format("{}" + "<" * 300, number // 100),
        part=number % 100,
        episode=number // 4,
        reward=number % 7,
    )
    path = report(log, state=["state", "part"], intervals=False)
    assert path.stat().st_size < 5e6
    page = opened(path)
    held, rest = (
        int(n.replace(",", "")) for n in re.findall(r"([\d,]+)(?: of|;)", page.inner_text("#left-out"))
    )
    assert held + rest == 12_000
    assert page.inner_text("#matches") == f"25 of {held:,} shown"
    page.click("#more")
    assert len(column(page, 1)) == 225
    for section in ("values", "graph", "coverage"):
        assert "of 12,000 states" in page.inner_text(f"#{section}")
    assert "Left out: 9,600 states" in page.inner_text("#map")
