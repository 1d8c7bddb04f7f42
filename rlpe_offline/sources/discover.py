"""Turns what the user named (files, globs, folders, archives, pipes, URLs) into local sources."""

import glob
import json
import logging
import math
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from urllib.parse import unquote

from rlpe_offline.errors import DataError, UsageError, did_you_mean
from rlpe_offline.sources import archives, download, plugins
from rlpe_offline.sources.plugins import Format, Scratch
from rlpe_offline.sources.secrets import is_masked, masked, scheme_of
from rlpe_offline.sources.versioned_tables import refuse_table_folder

logger = logging.getLogger(__name__)

# What operating systems, editors, Spark and SQLite leave beside the data.
_CLUTTER = re.compile(
    r"\..*|~\$.*|__MACOSX|__pycache__|Thumbs\.db|desktop\.ini|.*\.(crc|md5|sha\d*|lock)|.*_\$folder\$"
    r"|_(SUCCESS|metadata|common_metadata|(started|committed)_\w+)|namespace_metadata\.json"
    r"|.*\.(db3?|sqlite3?)-(wal|shm|journal)",
    re.IGNORECASE | re.DOTALL,
)
# Documents, code, backups and unfinished writes: somebody may have meant these, so they are mentioned.
_NOT_A_LOG = re.compile(
    r"(README|LICEN[CS]E|NOTICE|CITATION|CHANGELOG)(\.(txt|cff))?|_temporary|.*~"
    r"|.*\.(md|rst|pdf|docx?|pptx?|html?|png|jpe?g|gif|svg|dot|gv|mp4|py|ipynb|r|rmd|sh|toml|ya?ml"
    r"|bak|tmp|part|crdownload)",
    re.IGNORECASE | re.DOTALL,
)
_HIVE_PART = re.compile(r"(?:^|(?<=[/\\]))([^/\\=?]+)=([^/\\]*)(?=[/\\])")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_PICKLE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")


@dataclass(frozen=True)
class Source:
    """One table to read."""

    name: str
    """As shown to users: the path as given, `archive.zip/member`, or the URL without its secrets."""
    location: str = field(repr=False)
    """A local, unpacked file or folder; or a database URL, which may hold a password."""
    format: Format
    keys: dict[str, str] = field(default_factory=dict, compare=False)
    """Columns that the path gives, as in `date=2024-01-01/part.parquet`."""
    size: float = field(default=math.inf, compare=False)
    """The bytes of the file, if it is one."""


def find_sources(
    logs: Sequence[str | os.PathLike[str]], format: str | None, scratch: Scratch
) -> list[Source]:
    """List the sources in the order named, each once. `scratch` makes folders that the caller removes."""
    if not logs:
        raise UsageError("Name a log: a file, a folder, a glob or a URL.")
    finder = _Finder(plugins.format_named(format) if format else None, scratch)
    named = dict.fromkeys(os.fspath(log) for log in logs)
    return [source for log in named for source in finder.find(log)]


@dataclass(frozen=True)
class _Item:
    """A file or folder on its way to becoming sources."""

    name: str
    path: Path
    unpacker: archives.Unpacker | None = None
    nesting: int = 0


@dataclass
class _Finder:
    """Walks folders and archives, and yields each file once."""

    format: Format | None
    scratch: Scratch
    seen: set[object] = field(default_factory=set)
    met: int = 0
    """How many sources were met, repeats included."""
    plain_folders: set[Path] = field(default_factory=set)
    """The folders that are known to be in no versioned table."""

    def find(self, log: str) -> Iterator[Source]:
        met = self.met
        scheme = scheme_of(log)
        if is_masked(log):
            raise UsageError(f"{masked(log)}: *** stands for a secret that is never shown. Put it back in.")
        if scheme and scheme not in download.FILE_SCHEMES:
            yield Source(masked(log), log, self.format or plugins.format_named("sql"))
            return
        for item in self._items(log):
            for source in self._visit(item):
                if scheme in download.WEB_SCHEMES and source.format.name == "json":
                    from rlpe_offline.sources.web import refuse_json_page

                    with _errors_named(source.name):
                        refuse_json_page(Path(source.location))
                yield source
        if self.met == met:
            raise DataError(f"{masked(log)}: It holds no logs.")

    def _items(self, log: str) -> list[_Item]:
        if log == "-":
            with _errors_named("standard input"):
                return [_Item("standard input", download.spool_stdin(self.scratch()))]
        if scheme_of(log):
            with _errors_named(masked(log)):
                path, root = download.download(log, self.scratch())
            return [_Item(masked(root or log), path)]
        expanded = os.path.expanduser(log)  # noqa: PTH111 - Path would rewrite the pattern
        if os.path.lexists(expanded):
            return [_Item(log, Path(expanded))]
        parts = PurePath(expanded).parts
        plain = download.split_pattern(parts, lambda parts: Path(*parts).is_dir())
        pattern = str(PurePath(*map(glob.escape, parts[:plain]), *parts[plain:]))
        pattern = "./" * expanded.startswith("./") + pattern + "/" * expanded.endswith("/")  # as typed
        matches = glob.glob(pattern, recursive=True)  # noqa: PTH207 - Path.glob takes no absolute pattern
        if not matches:
            raise DataError(_not_found(log, Path(expanded)))
        if glob.escape(parts[-1]) != parts[-1]:  # a file that is named in full is meant
            matches = _without_results(matches, Path())
        return [_Item(match, Path(match)) for match in _select_logs(matches, log, plain)]

    def _visit(self, item: _Item) -> Iterator[Source]:
        with _errors_named(item.name):
            status = item.path.stat()
        identity = (status.st_dev, status.st_ino) if status.st_ino else item.path.resolve()
        if identity in self.seen:
            self.met += 1
            return
        self.seen.add(identity)
        if stat.S_ISDIR(status.st_mode):
            yield from self._folder(item)
        elif stat.S_ISREG(status.st_mode):
            yield from self._file(item, status.st_size)
        else:
            with _errors_named(item.name), item.path.open("rb") as pipe:
                copy = download.spool(pipe, self.scratch() / item.path.name)
            yield from self._visit(replace(item, path=copy))

    def _folder(self, item: _Item) -> Iterator[Source]:
        format = self.format or plugins.format_of_folder(str(item.path))
        if format and (not self.format or plugins.format_of_folder(str(item.path)) == format):
            yield self._source(item, format)
            # A glob such as `**` also matches what is inside.
            self.seen.update((s.st_dev, s.st_ino) for s in map(Path.stat, item.path.rglob("*")))
            return
        with _errors_named(item.name):
            entries = [entry.name for entry in item.path.iterdir()]
        prefix = item.name.rstrip("/\\")
        for entry in _select_logs(_without_results(entries, item.path), item.name):
            yield from self._visit(_Item(f"{prefix}/{entry}", item.path / entry, item.unpacker, item.nesting))

    def _file(self, item: _Item, size: int) -> Iterator[Source]:
        with _errors_named(item.name):
            with item.path.open("rb", buffering=0) as file:
                head = file.read(archives.HEAD_SIZE)
            if not head:
                raise DataError("The file is empty. Check what wrote it.")
            packing = archives.packing_of(head)
            if packing is None or self._is_a_format_itself(item.path, packing):
                format = self.format or _format_of(item.path, head)
                if head.startswith(b"PAR1"):
                    self._refuse_table_file(item.path)
            else:
                format, item = None, self._unpack(item, packing, size)
        yield from [self._source(item, format, size)] if format else self._visit(item)

    def _refuse_table_file(self, path: Path) -> None:
        """Refuse a data file of a versioned table, even one named alone: a shell expands globs itself."""
        if path.parent not in self.plain_folders:
            folder = path.parent.resolve()
            for parent in {folder, *folder.parents} - self.plain_folders:
                refuse_table_folder(parent.as_posix(), os.listdir)
            self.plain_folders |= {path.parent, folder, *folder.parents}

    def _is_a_format_itself(self, path: Path, packing: str) -> bool:
        """Workbooks and npz files are zip archives too."""
        if packing != "zip" or path.suffix.lower() == ".zip":
            return False
        format = plugins.format_of_file(str(path), path.suffix.lower())
        return format is not None and format.recognises(str(path)) is not False

    def _unpack(self, item: _Item, packing: str, size: int) -> _Item:
        if item.nesting >= archives.MAX_NESTING:
            raise DataError(f"It is packed more than {archives.MAX_NESTING} times over. Unpack it first.")
        unpacker = item.unpacker or archives.Unpacker(size)
        return _Item(
            item.name, unpacker.unpack(item.path, packing, self.scratch()), unpacker, item.nesting + 1
        )

    def _source(self, item: _Item, format: Format, size: float = math.inf) -> Source:
        self.met += 1
        return Source(item.name, str(item.path), format, hive_keys(item.name), size)


def _format_of(path: Path, head: bytes) -> Format:
    if format := plugins.format_of_file(str(path), path.suffix.lower()):
        return format
    if head.startswith(_PICKLE_STARTS):
        raise DataError(
            "It is a pickle, and loading one runs whatever code it holds. If you trust it, load it in "
            "Python and pass the frame, or save its arrays with numpy.savez."
        )
    if b"\x00" in head and not head.startswith(_UTF16_MARKS):
        raise DataError(
            "It is in no format that is known here. See `rlpe formats`, and name one with --format."
        )
    return plugins.plain_text_format()


def _not_found(log: str, path: Path) -> str:
    if set(log) & set("*?"):
        return f"{log}: No file matches this pattern."
    siblings = glob.glob("*", root_dir=path.parent)  # noqa: PTH207 - it passes over unreadable folders
    return f"{log}: There is no such file or folder.{did_you_mean(path.name, siblings)}"


@contextmanager
def _errors_named(name: str) -> Iterator[None]:
    """Put the source's name before the message of any error."""
    try:
        yield
    except OSError as failure:
        raise DataError(f"{name}: Could not read it: {failure.strerror or failure}.") from failure
    except DataError as failure:
        failure.args = (f"{name}: {failure}",)
        raise


def _select_logs(paths: Iterable[str], where: str, chosen_parts: int = 0) -> list[str]:
    """Keep the paths that may be logs, `part-2` before `part-10`.

    The first `chosen_parts` of each path were named by the user, and are not judged.
    """
    kept: list[str] = []
    passed_over: list[str] = []
    for path in sorted(paths, key=_natural_order):
        parts = [part for part in PurePath(path).parts[chosen_parts:] if part != ".."]
        if not any(map(_CLUTTER.fullmatch, parts)):
            (passed_over if any(map(_NOT_A_LOG.fullmatch, parts)) else kept).append(path)
    if passed_over:
        more = f" and {len(passed_over) - 5} more" if len(passed_over) > 5 else ""
        logger.warning("%s: not read, as they are no logs: %s%s", where, ", ".join(passed_over[:5]), more)
    return kept


def _without_results(paths: list[str], folder: Path) -> list[str]:
    """Leave out the files that `--out` wrote among the logs. The paths are relative to `folder`."""
    parents = {folder / parent for parent in set(map(os.path.dirname, paths))}
    saved = {parent / name for parent in parents for name in _result_files(parent)}
    return [path for path in paths if folder / path not in saved] if saved else paths


def _result_files(folder: Path) -> list[str]:
    """List the files of the result that is saved in this folder, if there is one."""
    try:
        saved = json.loads((folder / "summary.json").read_bytes())["saved"]
        return ["summary.json", *saved["crc32"]] if saved["format"] == "rlpe-result" else []
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return []


def hive_keys(name: str) -> dict[str, str]:
    """`{"date": "2024-01-01"}` for `logs/date=2024-01-01/part.parquet`. A null key is empty."""
    pairs = _HIVE_PART.findall(name) if "=" in name else []
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def _natural_order(path: str) -> tuple[list[str | int], str]:
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], path
