"""Vega, Vega-Lite and Vega-Embed as one script, from vl-convert."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

import vl_convert


@cache
def bundling() -> Future[str]:
    """It takes seconds and needs no data, so it is made once, on a thread, while the log is read."""
    pool = ThreadPoolExecutor(1, "rlpe-bundle")
    script: Future[str] = pool.submit(vl_convert.javascript_bundle, None)  # type: ignore[arg-type]
    pool.shutdown(wait=False)
    return script
