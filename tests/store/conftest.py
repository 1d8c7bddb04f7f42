import pytest

import rlpe_offline as rlpe


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def day(write):
    """Writes a CSV log of two-row episodes under these ids, each of which pays its id."""

    def written(ids, name="export.csv"):
        rows = "".join(f"{id},0,a,0\n{id},1,b,{id}\n" for id in ids)
        return write("episode,step,state,reward\n" + rows, name)

    return written


@pytest.fixture
def held(store):
    """How many episodes the store has, and what they paid in all."""

    def totals():
        counts = rlpe.load(store).counts
        return counts.episodes, round((counts.steps["n"] * counts.steps["reward"]).sum())

    return totals


@pytest.fixture
def ingest(store):
    return lambda log, **options: rlpe.ingest(log, to=store, **options)["outcome"].to_list()
