import datetime as dt
import random

import pytest

from known_answers import values_of
from rlpe_offline import DataError
from rlpe_offline_formats import xes
from table_reading import cells, read, written

LOG = """<?xml version="1.0" encoding="UTF-8"?>
<log xmlns="http://www.xes-standard.org/">
<global scope="event"><string key="concept:name" value="UNKNOWN"/></global>
<string key="about" value="x"><int key="a" value="1"><int key="b" value="2"/></int></string>
<trace><string key="concept:name" value="1"><string key="concept:name" value="note"/></string>
<event><string key="concept:name" value="R&amp;D"><string key="concept:name" value="note"/></string>
  <date key="time:timestamp" value="2024-03-31T01:30:00.000+01:00"/><int key="cost" value="2"/></event>
<event><string key="concept:name" value="007"/><boolean key="late" value="TRUE"/>
  <date key="time:timestamp" value="2024-03-31T03:00:00+02:00"/></event>
<int key="size" value="5"/></trace>
<trace><string key="concept:name" value="empty"/></trace>
<trace><string key="concept:name" value="1"/><event><string key="concept:name" value="7"/>
  <date key="time:timestamp" value="2024-03-31T02:00:00Z"/><int key="cost" value="3"/></event></trace>
<trace><event><string key="concept:name" value="é"/><int key="case:index" value="1"/></event></trace>
</log>"""


def at(hour, minute=0):
    return dt.datetime(2024, 3, 31, hour, minute, tzinfo=dt.UTC)


EXPECTED = {
    "case:index": [1, 1, 3, 4],
    "case:concept:name": ["1", "1", "1", None],
    "case:size": [5, 5, None, None],
    "concept:name": ["R&D", "007", "7", "é"],
    "time:timestamp": [at(0, 30), at(1), at(2), None],
    "cost": [2, None, 3, None],
    "late": [None, True, None, None],
}


@pytest.fixture
def log(tmp_path):
    return lambda content: written(tmp_path / "log.xes", content)


@pytest.mark.parametrize("batch", [1, 1000])
def test_events_get_their_own_attributes_and_their_traces(log, monkeypatch, batch):
    monkeypatch.setattr(xes, "_BATCH_EVENTS", batch)
    monkeypatch.setattr(xes, "_BLOCK", batch)
    assert cells(log(LOG)) == EXPECTED
    assert read(log(LOG))["__line__"].to_list() == [6, 8, 12, 14]


@pytest.mark.parametrize("encoding", ["UTF-16", "ISO-8859-1", "windows-1252"])
def test_the_declared_encoding_is_used(log, encoding):
    assert cells(log(LOG.replace("UTF-8", encoding).encode(encoding))) == EXPECTED


def test_a_namespace_prefix_makes_no_difference(log):
    prefixed = (
        LOG.replace("<", "<x:").replace("<x:/", "</x:").replace("<x:?", "<?").replace("xmlns", "xmlns:x")
    )
    assert cells(log(prefixed)) == EXPECTED


def test_values_that_belie_their_tag_stay_text(log):
    table = cells(log(LOG.replace('value="3"', 'value="3,5"').replace("02:00:00Z", "02:00:00")))
    assert table["cost"] == ["2", None, "3,5", None]
    assert table["time:timestamp"][2] == "2024-03-31T02:00:00"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LOG[:-3], "cut short at line 15"),
        (LOG.replace("&amp;", "&"), "not valid XML.*line 6"),
        ('<!DOCTYPE log [<!ENTITY a "b">]><log/>', "entity 'a' is not expanded"),
        ('<!DOCTYPE log [<!ENTITY a SYSTEM "other.txt">]><log>&a;</log>', "entity 'a' is not expanded"),
        ("<html></html>", "not XES"),
        ("<log><trace/></log>", "no events"),
        ("<log><event/></log>", "not directly in a <trace>"),
        ("<log><trace><trace/></trace></log>", "not directly in a <log>"),
        ("<log>" + "<a>" * 100, "nested more than"),
        ('<log a="' + "x" * (18 << 20), "longer than 16 MB"),
        ('<?xml version="1.0" encoding="UTF-9"?><log/>', "encoding"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_the_cause(log, text, message):
    with pytest.raises(DataError, match=message):
        read(log(text))


def test_a_mangled_log_is_refused_or_gives_each_of_its_events(log, tmp_path):
    draw, pieces = random.Random(0), LOG.replace("<", "\0<").split("\0")
    for _ in range(200):
        mangled = pieces.copy()
        mangled.insert(draw.randrange(len(pieces)), mangled.pop(draw.randrange(len(pieces))))
        try:
            table = xes.scan(str(log("".join(mangled))), scratch=tmp_path).collect()
        except DataError:
            continue
        assert table.height == 4


@pytest.mark.parametrize(
    "stray", ["time", "step", "t", "timestamp", "order", "state", "case:concept:name", "episode"]
)
def test_stray_attributes_do_not_beat_the_standard_ones(tmp_path, stray):
    events = "".join(
        f'<event><string key="concept:name" value="{state}"/><int key="{stray}" value="{9 - hour}"/>'
        f'<date key="time:timestamp" value="2024-01-01T0{hour}:00:00Z"/>'
        f'<int key="reward" value="{hour}"/></event>'
        for state, hour in (("home", 1), ("buy", 2))
    )
    path = written(
        tmp_path / "a.xes", f'<log><trace><string key="concept:name" value="c"/>{events}</trace></log>'
    )
    assert values_of(path) == {"home": 3, "buy": 2}
    assert cells(path)["case:concept:name"] == ["c", "c"]


@pytest.mark.parametrize("stray", ["time", "step", "order"])
def test_events_without_timestamps_keep_their_order(log, stray):
    events = "".join(
        f'<event><string key="concept:name" value="{state}"/><int key="{stray}" value="{9 - reward}"/>'
        f'<int key="reward" value="{reward}"/></event>'
        for state, reward in (("home", 1), ("buy", 2))
    )
    assert values_of(log(f"<log><trace>{events}</trace></log>")) == {"home": 3, "buy": 2}
