"""Ordinary logs that are easy to misread: each gives its right value, or a question that names the remedy."""

import pytest

import rlpe_offline as rlpe
from known_answers import CASES, REAL_LOGS, as_keywords, runs_in

FAULTS = CASES.with_name("faults")
PUBLIC_LOGS = {
    "sepsis.rda": ("--on-error skip --elapsed-reward days", 1049),  # one of its 1,050 cases has no id
    "onc3p.rda": ("--episode patient_id --terminal Death --finished false --elapsed-reward raw", 3000),
    "msnbc323.RData": ("--step-reward 1", 323),
    "CDNOW_sample.txt": (
        "--episode column_2 --order column_3 --state column_4 --reward column_5 --finished false",
        2357,
    ),
    "ecom.csv.gz": ("--reward-for purchase=1", 3605),
}


@pytest.mark.parametrize("fault", runs_in(FAULTS), ids=lambda fault: fault["log"])
def test_fault(fault):
    options = as_keywords(fault["args"])
    try:
        found = rlpe.evaluate(FAULTS / fault["log"], smoothing="none", **options).start_value
    except rlpe.DataError as error:
        found = str(error)
    if isinstance(found, str):
        assert fault.get("asks_about", fault.get("or_asks_about", "no question")) in found
    else:
        assert found == pytest.approx(fault.get("start_value")), fault["why"]


@pytest.mark.skipif(not REAL_LOGS.exists(), reason="the public logs are kept outside")
@pytest.mark.parametrize("name", PUBLIC_LOGS)
def test_public_logs_load_with_plain_options(name):
    arguments, episodes = PUBLIC_LOGS[name]
    assert rlpe.load(REAL_LOGS / "more" / name, **as_keywords(arguments.split())).counts.episodes == episodes
