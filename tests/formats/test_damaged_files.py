"""Every format, damaged in many ways, through the command: an answer or one message, never a traceback."""

import gzip
import json
import random

import pytest

from formats import rl_logs
from formats.test_conformance import LOG, WRITERS
from rlpe_offline.cli.app import run

EPISODES = rl_logs.walks(5)
FILES = {name: write for name, (_, write) in WRITERS.items()} | {
    "log.csv.gz": lambda path: path.write_bytes(gzip.compress(LOG.write_csv().encode(), mtime=0)),
    "d4rl.hdf5": lambda path: rl_logs.write_hdf5(path, rl_logs.flat(EPISODES)),
    "d3rlpy.h5": lambda path: rl_logs.write_hdf5(path, rl_logs.d3rlpy_arrays(EPISODES)),
    "log.npz": lambda path: rl_logs.write_npz(path, rl_logs.flat(EPISODES)),
    "rllib.json": lambda path: rl_logs.write_lines(
        path, rl_logs.rllib_batches(rl_logs.rllib_columns(EPISODES))
    ),
    "log.dsjson": lambda path: path.write_text(json.dumps(rl_logs.decision()) + "\n"),
}


def damaged(whole, pick):
    """25 versions of a file."""
    yield from (b"", b"\n", b"\0" * len(whole), pick.randbytes(len(whole)), whole[:8] + pick.randbytes(200))
    for _ in range(8):
        yield whole[: pick.randrange(1, len(whole))]
    for _ in range(12):
        at = pick.randrange(len(whole))
        yield whole[:at] + pick.randbytes(3) + whole[at + 3 :]


@pytest.mark.parametrize("name", FILES)
def test_damage_gets_one_message_that_names_the_file(name, tmp_path, capsys):
    path = tmp_path / name
    FILES[name](path)
    command = ["evaluate", str(path), "--json", *["--state", "action"] * name.endswith("dsjson")]
    assert run(command) == 0
    codes = []
    for content in damaged(path.read_bytes(), random.Random(name)):
        capsys.readouterr()
        path.write_bytes(content)
        codes.append(run(command))
        out, err = capsys.readouterr()
        if codes[-1]:
            assert (codes[-1], out, err.count("\n")) == (1, "", 1), err
            assert name in err, err
            assert "--debug" not in err, "an unforeseen exception"
    assert codes[:5] == [1] * 5
