"""Keeps the data files of Delta, Iceberg and Hudi tables from being read as plain Parquet."""

from collections.abc import Callable, Iterable
from fnmatch import filter as matching

from rlpe_offline.errors import DataError

# For each kind of table, a subfolder of it and the files in that.
_MARKERS = {
    "Delta": ("_delta_log", "*"),
    "Iceberg": ("metadata", "*.metadata.json"),
    "Hudi": (".hoodie", "*"),
}


def refuse_table_folder(folder: str, list_names: Callable[[str], Iterable[str]]) -> None:
    """Raise if `folder`, which lies above a Parquet file, is such a table. `list_names` lists a folder."""
    for kind, (subfolder, pattern) in _MARKERS.items():
        try:
            names = list_names(f"{folder}/{subfolder}")
        except OSError:
            continue
        if matching(names, pattern):
            remedy = (
                "Export its current version to Parquet, or pass it as a frame from Python."
                if kind == "Hudi"
                else "Name the table's own folder, and no format, to read its current version."
            )
            raise DataError(
                f"It is part of the {kind} table {folder.rpartition('/')[2]!r}, whose files include replaced "
                f"and deleted rows. {remedy}"
            )
