"""Reading a hub file over HTTP, from any byte on.

huggingface_hub's public calls fetch whole files only, and throw a partial one away.
"""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import IO

import httpx2
from huggingface_hub import constants, get_session, get_token, hf_raise_for_status
from huggingface_hub.errors import HfHubHTTPError

from warmlm.store.progress import CANCELLATION, Cancellation, check_cancelled

# Before each further try. Any progress starts them afresh.
_PAUSE_SECONDS = (1, 1, 2, 4, 8)
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)

_log = logging.getLogger(__name__)


def open_remote(
    url: str, start: int = 0, last: int | None = None
) -> AbstractContextManager[httpx2.Response]:
    # A range counts the bytes as they are sent, so they must not be compressed.
    headers = {"Accept-Encoding": "identity"}
    if start or last:
        headers["Range"] = f"bytes={start}-{last or ''}"
    if not constants.HF_HUB_DISABLE_IMPLICIT_TOKEN and (token := get_token()):
        headers["Authorization"] = f"Bearer {token}"
    return get_session().stream(
        "GET",
        url,
        headers=headers,
        follow_redirects=True,
        timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
    )


def complete(file: IO[bytes], url: str, size: int, report: Callable[[int], object]) -> None:
    """Append what an open file lacks of `size` bytes. `report` is told each new length."""
    furthest, pauses = file.tell(), iter(_PAUSE_SECONDS)
    while file.tell() < size:
        try:
            _append(file, url, size, report)
        except (httpx2.TransportError, HfHubHTTPError) as error:
            check_cancelled()
            if file.tell() > furthest:
                furthest, pauses = file.tell(), iter(_PAUSE_SECONDS)
            if (asked := _pause_asked(error)) is None or (pause := next(pauses, None)) is None:
                raise
            _log.warning("the download was interrupted, and goes on in %d s", max(asked, pause))
            for _ in range(max(asked, pause)):
                time.sleep(1)
                check_cancelled()


def _append(file: IO[bytes], url: str, size: int, report: Callable[[int], object]) -> None:
    with open_remote(url, file.tell()) as reply, _interruptible(reply):
        hf_raise_for_status(reply)
        # A server may ignore the range.
        if reply.status_code != httpx2.codes.PARTIAL_CONTENT:
            file.seek(0)
            file.truncate()
        for chunk in reply.iter_bytes():
            file.write(chunk)
            report(file.tell())
    if file.tell() < size:
        raise httpx2.ReadError(f"it sent {file.tell()} of {size} bytes")


@contextmanager
def _interruptible(reply: httpx2.Response) -> Iterator[None]:
    cancellation = CANCELLATION.get() or Cancellation()
    stream = reply.extensions.get("network_stream")
    cancellation.connection = stream.get_extra_info("socket") if stream else None
    try:
        cancellation.check()
        yield
    finally:
        cancellation.connection = None


def _pause_asked(error: Exception) -> int | None:
    """None if trying again is of no use. The hub's `RateLimit` says when its limit is lifted."""
    if not isinstance(error, HfHubHTTPError):
        return 0
    if (status := error.response.status_code) not in _PASSING_STATUSES:
        return None
    lifted = re.search(r"\bt=(\d+)", error.response.headers.get("RateLimit", ""))
    return int(lifted[1]) if lifted and status == httpx2.codes.TOO_MANY_REQUESTS else 0
