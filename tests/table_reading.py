"""Reads one source the way the core does, for the tests of formats and sources."""

from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from rlpe_offline.options.groups import LogOptions
from rlpe_offline.sources.discover import find_sources
from rlpe_offline.sources.roles import wanted_by
from rlpe_offline.sources.tables import Scratch, open_tables


def read(log, *, format=None, **options):
    with TemporaryDirectory() as folder:

        def scratch():
            return Path(mkdtemp(dir=folder))

        [source] = find_sources([log], format, scratch)
        frame = source.format.scan(source.location, options, wanted=wanted_by(LogOptions()), scratch=scratch)
        return frame.collect()


def cells(log, **options):
    """The table by column, without the line numbers."""
    return read(log, **options).drop("__line__", "__unordered__", strict=False).to_dict(as_series=False)


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def steps_of(log, **options):
    """The table once the core has given each step a row."""
    scratch = Scratch()
    [table] = open_tables([log], LogOptions().updated(**options), scratch)
    return table.frame.collect()
