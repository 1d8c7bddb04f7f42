"""Downloads a file over HTTP, and refuses a reply that is only a part of it."""

from __future__ import annotations

import asyncio
import re
import string
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote, urlsplit

import msgspec

from rlpe_offline.errors import DataError

if TYPE_CHECKING:
    from aiohttp import ClientResponse, ClientSession
    from yarl import URL

TIMEOUT_SECONDS = 60
RETRY_SECONDS = (0.5, 2, 8)  # the waits before each further try, unless the server names its own
MAX_REDIRECTS = 10

_BUSY = (429, 502, 503, 504)
_REDIRECTS = (301, 302, 303, 307, 308)
_RANGE = re.compile(r"(?P<first>\d+)-(?P<last>\d+)/(?P<total>\d+)")
_NEXT_PAGE = re.compile(
    r"(@?odata\.)?next_?(page|cursor|link|records)?_?(token|ur[il])?|has_?(more|next_?(page)?)", re.IGNORECASE
)
_PAGING_OBJECTS = ("links", "_links", "meta", "paging", "pagination", "response_metadata")
_FETCH_ALL = "Download all of it, and name the folder."


def download_file(url: str, folder: Path) -> Path:
    """Save the reply in `folder`. A gzip body stays packed, so that unpacking shows whether it is whole."""
    from fsspec.asyn import get_loop, sync

    target = folder / ("download" + "".join(Path(unquote(urlsplit(url).path)).suffixes[-2:]))
    sync(get_loop(), _save, url, target)  # on a loop of its own, since a notebook is running one already
    return target


def refuse_json_page(path: Path) -> None:
    """Raise if a JSON reply says that more pages follow."""
    try:
        members = msgspec.json.decode(path.read_bytes(), type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, RecursionError):  # an array; or a fault, which its format explains
        return
    for key, raw in members.items():
        if key in _PAGING_OBJECTS and isinstance(paging := msgspec.json.decode(raw), dict):
            goes_on = any(value for name, value in paging.items() if _NEXT_PAGE.fullmatch(name))
        elif _NEXT_PAGE.fullmatch(key):
            value = msgspec.json.decode(raw)
            goes_on = bool(value) and not isinstance(value, list | dict)  # which would be a column
        else:
            continue
        if goes_on:
            raise DataError(f"The reply is one page of several, as its {key!r} shows. {_FETCH_ALL}")


async def _save(url: str, target: Path) -> None:
    import aiohttp

    async with (
        aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(sock_connect=TIMEOUT_SECONDS, sock_read=TIMEOUT_SECONDS),
            headers={"Accept-Encoding": "gzip"},
            auto_decompress=False,
            trust_env=True,
        ) as session,
        await _follow_redirects(session, _as_given(url)) as reply,
    ):
        _check_whole(reply)
        with target.open("wb") as file:
            async for chunk in reply.content.iter_any():
                file.write(chunk)


def _as_given(url: str) -> URL:
    """Escape only spaces and accents. A signature holds only for the URL exactly as it was written."""
    from yarl import URL

    return URL(quote(url, safe=string.punctuation, errors="surrogateescape"), encoded=True)


async def _follow_redirects(session: ClientSession, url: URL) -> ClientResponse:
    for _ in range(MAX_REDIRECTS + 1):
        reply = await _get(session, url)
        if reply.status not in _REDIRECTS or "Location" not in reply.headers:
            return reply
        reply.close()
        target = url.join(_as_given(reply.headers["Location"]))
        if url.user and target.origin() == url.origin():  # a login goes to no other server
            target = target.with_user(url.user).with_password(url.password)
        url = target
    raise DataError(f"It redirects more than {MAX_REDIRECTS} times. Check the address and your access to it.")


async def _get(session: ClientSession, url: URL) -> ClientResponse:
    """Ask, and ask again while the server is busy."""
    for seconds in RETRY_SECONDS:
        reply = await session.get(url, allow_redirects=False)
        if reply.status not in _BUSY:
            return reply
        reply.close()
        asked = reply.headers.get("Retry-After", "")
        await asyncio.sleep(min(int(asked), TIMEOUT_SECONDS) if asked.isdecimal() else seconds)
    return await session.get(url, allow_redirects=False)


def _check_whole(reply: ClientResponse) -> None:
    if reply.status == 404:
        raise FileNotFoundError
    if reply.status not in (200, 203, 206):
        remedy = "Try again later." if reply.status in _BUSY else "Check the address and your access to it."
        raise DataError(f"The server answered {reply.status}. {remedy}")
    span = _RANGE.search(reply.headers.get("Content-Range", ""))
    if int(span["last"]) - int(span["first"]) + 1 < int(span["total"]) if span else reply.status == 206:
        raise DataError(f"The server sent only a part of it{f' ({span[0]})' if span else ''}. {_FETCH_ALL}")
    if any("next" in str(relation).lower().split() for relation in reply.links):
        raise DataError(f"The reply is one page of several, as its Link header shows. {_FETCH_ALL}")
