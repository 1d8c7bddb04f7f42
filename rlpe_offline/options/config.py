"""Options from a --config file: TOML, with a key for each option and `log` for what to read."""

import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlpe_offline import atomic
from rlpe_offline.errors import UsageError, did_you_mean
from rlpe_offline.options.groups import LogOptions, ModelOptions

_PATHS = ("log", "policy", "states", "bad_rows", "scratch")
_NO_FILE = r"uniform$|logged$|-$|sample:|\w+[\w+]*://"


def with_config(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords over those of their `config` file. One that is None counts as not given."""
    given = {name: value for name, value in keywords.items() if value is not None}
    return (read_config(Path(given.pop("config"))) if "config" in given else {}) | given


def read_config(path: Path) -> dict[str, Any]:
    """File names in it are taken from its own folder, so that it runs alike from anywhere."""
    try:
        written = tomllib.loads(atomic.read(path).decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path}: This is not TOML in UTF-8: {error}.") from None
    options = {key.replace("-", "_"): value for key, value in written.items()}
    if "no_intervals" in options:
        options["intervals"] = options.pop("no_intervals") is not True
    known = ["log", *LogOptions().names(), *ModelOptions.names()]
    for name in options:
        if name not in known:
            raise UsageError(f"{path}: There is no option {name!r}.{did_you_mean(name, known)}")

    def placed(value: Any) -> Any:
        return (
            str(path.parent / Path(value).expanduser())
            if isinstance(value, str) and not re.match(_NO_FILE, value)
            else value
        )

    for name in options.keys() & _PATHS:
        value = options[name]
        options[name] = (
            list(map(placed, value)) if isinstance(value, list) and name != "states" else placed(value)
        )
    return options


def as_config(options: Mapping[str, Any]) -> str:
    """Plain options as TOML, whose strings, numbers and lists can be written as JSON's are."""
    return "".join(f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in options.items())
