"""Resumable downloads from huggingface.co. A file gets its name only once it is whole."""

import os
import sys
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

TIMEOUT_SECONDS = 120
CHUNK_BYTES = 1 << 20
REFUSALS = (401, 403, 404, 410, 451)


class DownloadError(Exception):
    """The file did not arrive. What did is kept for the next try."""


class RefusedError(DownloadError):
    """The hub does not serve this file, so trying again will not help."""


def download(repository: str, revision: str, target: Path) -> None:
    if target.exists():
        return
    hub = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
    url = f"{hub.rstrip('/')}/{repository}/resolve/{revision}/{target.name}"
    partial, etag = Path(f"{target}.part"), Path(f"{target}.etag")
    try:
        with request_rest(url, partial, etag) as response:
            if response.status != HTTPStatus.PARTIAL_CONTENT:
                partial.write_bytes(b"")
                etag.write_text(response.headers.get("ETag", ""), encoding="utf-8")
            append(response, partial, target.name)
    except HTTPError as error:
        if error.code in REFUSALS:
            raise RefusedError(f"The hub refused {repository} (HTTP {error.code}).") from error
        raise DownloadError(f"Could not download {url}: HTTP {error.code}.") from error
    except (OSError, HTTPException) as error:
        raise DownloadError(f"Could not download {url}: {getattr(error, 'reason', error)}.") from error
    partial.replace(target)
    etag.unlink()


def request_rest(url: str, partial: Path, etag: Path) -> HTTPResponse:
    """Ask for what `partial` lacks. If-Range brings the whole file instead when it has changed."""
    headers = {}
    if partial.exists() and etag.exists() and (version := etag.read_text(encoding="utf-8")):
        headers = {"Range": f"bytes={partial.stat().st_size}-", "If-Range": version}
    try:
        return get(url, headers)
    except HTTPError as error:
        if error.code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            raise
        return get(url, {})


def get(url: str, headers: dict[str, str]) -> HTTPResponse:
    response: HTTPResponse = urlopen(Request(url, headers=headers), timeout=TIMEOUT_SECONDS)
    return response


def append(response: HTTPResponse, partial: Path, label: str) -> None:
    with partial.open("ab") as file:
        total = file.tell() + (response.length or 0)
        # Redraw one line on a terminal; give a log a few lines, and none for a small file.
        step, end = (1, "\r") if sys.stderr.isatty() else (25, "\n")
        shown = -1
        while chunk := response.read(CHUNK_BYTES):
            file.write(chunk)
            percent = 100 * file.tell() // max(total, 1)
            if total > 10 * CHUNK_BYTES and percent // step > shown:
                shown = percent // step
                end = "\n" if file.tell() == total else end
                print(f"  {label}: {percent}% of {total / 1e6:,.0f} MB", end=end, file=sys.stderr, flush=True)
        # read(n) reports a dropped connection as an ordinary end of file.
        if file.tell() < total:
            raise ConnectionError(f"the connection closed after {file.tell():,} of {total:,} bytes")
        file.flush()
        os.fsync(file.fileno())
