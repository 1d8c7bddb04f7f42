"""Apache Iceberg tables at their current snapshot, from their folder, through the pyiceberg package."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from rlpe_offline import DataError

name = "iceberg"
extensions = ()
description = "Apache Iceberg tables"
extra = "iceberg"
requires = ("pyiceberg",)

_METADATA_FILES = "metadata/*.metadata.json"


def recognises(source: str) -> bool:
    return any(Path(source).glob(_METADATA_FILES))


def scan(source: str, *, metadata: str | None = None) -> Any:
    import pyarrow as pa
    from pyiceberg.expressions import AlwaysTrue
    from pyiceberg.io.pyarrow import ArrowScan
    from pyiceberg.table import DataScan

    folder = Path(source)
    table = _read_metadata(folder / "metadata" / Path(metadata).name if metadata else _current_file(folder))
    files, columns = _local_files(table.location, folder), table.schema()
    reader, schema = ArrowScan(table, files, columns, AlwaysTrue()), columns.as_arrow()
    # Updates and compaction move rows, so their order means nothing.
    marked = schema.append(pa.field("__unordered__", pa.bool_()))
    batches = (
        pa.record_batch([*batch.cast(schema).columns, pa.repeat(True, len(batch))], marked)
        for task in sorted(DataScan(table, files).plan_files(), key=lambda task: task.file.file_path)
        for batch in reader.to_record_batches([task])  # given all files, it would hold all in memory
    )
    return pa.RecordBatchReader.from_batches(marked, batches)


def _read_metadata(path: Path) -> Any:
    from pyiceberg.io.pyarrow import PyArrowFileIO
    from pyiceberg.serializers import FromInputFile

    return FromInputFile.table_metadata(_open(PyArrowFileIO(), path))


def _current_file(folder: Path) -> Path:
    """Find the metadata file with the highest version. Where that is in doubt, only a catalog knows."""
    versions = defaultdict(list)
    for path in sorted(folder.glob(_METADATA_FILES)):
        if number := re.match(r"v?(\d+)[-.]", path.name):
            versions[int(number[1])].append(path)
    # A failed commit leaves a second file of one version, and so does a dropped table that is made again.
    rivals = [path for paths in versions.values() if len(paths) > 1 for path in paths]
    latest = versions[max(versions, default=0)]
    if len(latest) != 1 or len({_read_metadata(path).table_uuid for path in rivals}) > 1:
        raise DataError(
            "Its metadata files do not show which version of this Iceberg table is current. "
            "Look up the table's metadata location in its catalog, and pass that as -O metadata=FILE."
        )
    return latest[0]


def _local_files(location: str, folder: Path) -> Any:
    """Make a FileIO that reads from `folder`. A table names its files by where it was first written."""
    from pyiceberg.io.pyarrow import PyArrowFileIO

    root = location.rstrip("/") + "/"

    class LocalFiles(PyArrowFileIO):
        def new_input(self, location: str) -> Any:
            if location.startswith(root):
                return _open(self, folder / location.removeprefix(root))
            scheme, _, path = self.parse_location(location)
            if scheme != "file":
                raise DataError(
                    f"It has a file outside its folder, at {location}. Load the table from its catalog "
                    "with polars.scan_iceberg, and pass that frame."
                )
            return _open(self, Path(path))

    return LocalFiles()


def _open(files: Any, path: Path) -> Any:
    """Open a path as it is. pyiceberg would take `#` and `?` in it for parts of a URL."""
    from pyiceberg.io.pyarrow import PyArrowFile

    return PyArrowFile(str(path), str(path), files.fs_by_scheme("file", None))
