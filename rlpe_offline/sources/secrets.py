"""Keeps the passwords and tokens in URLs out of everything that people see."""

import re
from urllib.parse import unquote

MASK = "***"

_SCHEME = re.compile(r"([A-Za-z][\w+.-]+)://")  # two letters at least: C://logs is a path
# Greedy, since people paste passwords without escaping the @ and / in them.
_PASSWORD = re.compile(r"://[^:/]*:(?P<secret>.*)@", re.DOTALL)
_TOKEN_AS_USER = re.compile(r"^https?://(?P<secret>[^:/]+(?=@)|[^:/]{17,}(?=:.*@))", re.IGNORECASE)
_PARAMETER = re.compile(r"[?&;](?P<key>[^=?&;]+)=(?P<secret>[^&;]+)|\?(?P<bare>[^=&;]{17,})$")
_SECRET_KEY = re.compile(r"pass|pwd|secret|token|key|sig|auth|cred|code|odbc", re.IGNORECASE)
_MASKED = re.compile(r"[:/]\*{3}[@:]|[=?]\*{3}($|[&;])")
_LONGEST_PLAIN_VALUE = 16


def scheme_of(location: str) -> str | None:
    """Return the URL's scheme in lower case, or None for a path."""
    match = _SCHEME.match(location)
    return match[1].lower() if match else None


def masked(location: str) -> str:
    """Return `location` as it may be shown. A path is unchanged."""
    shown, done = "", 0
    for start, end in sorted(_secret_spans(location)):
        if start >= done:
            shown += location[done:start] + MASK
        done = max(done, end)
    return shown + location[done:]


def is_masked(location: str) -> bool:
    """Whether this is a URL as we show it, with `***` in place of a secret."""
    return bool(scheme_of(location) and _MASKED.search(location))


def scrubbed(text: str, location: str) -> str:
    """Remove the secrets of `location` from `text`. Libraries like to quote them in their errors."""
    secrets = {location[start:end] for start, end in _secret_spans(location)}
    # A library that splits an unescaped password at @ or / quotes its tail as the host.
    pieces = {piece for secret in secrets for piece in re.split(r"[@/:?#]", secret) if len(piece) > 2}
    for secret in sorted(secrets | pieces | set(map(unquote, secrets)), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def _secret_spans(location: str) -> list[tuple[int, int]]:
    if scheme_of(location) is None:
        return []
    logins = (_PASSWORD.search(location), _TOKEN_AS_USER.search(location))
    spans = [login.span("secret") for login in logins if login and login["secret"]]
    for match in _PARAMETER.finditer(location):
        if match["bare"]:
            spans.append(match.span("bare"))
        elif _SECRET_KEY.search(match["key"]) or len(match["secret"]) > _LONGEST_PLAIN_VALUE:
            spans.append(match.span("secret"))
    return spans
