"""Files on a server. One that is missing is a bad row; a server that fails is waited for, and then stops the run."""

import io
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from voxtrain.data.errors import UnusableRow, UserError

T = TypeVar("T")
# Only stores of files. Others of fsspec's schemes, and its chains with "::", can start programs or run templates.
SCHEMES = "http", "https", "hf", "s3", "gs", "gcs", "az", "abfs", "abfss", "oss"
PATIENCE_VARIABLE, PATIENCE_SECONDS = "VOXTRAIN_OUTAGE_SECONDS", 300
STALL_SECONDS = 30


def is_url(name: str | bytes) -> bool:
    return isinstance(name, str) and "://" in name and re.match(r"[\w:+]+://", name) is not None


def shown(url: str) -> str:
    """Without the password or the signature that it may hold."""
    return re.sub(r"(?<=://)[^/\s]*@|\?[^\s'\"]+", "", url) if "://" in url else url


def storage_options(url: str) -> dict[str, Any]:
    if not url.startswith("http"):
        return {}
    import aiohttp

    timeout = aiohttp.ClientTimeout(sock_connect=STALL_SECONDS, sock_read=STALL_SECONDS)
    return {"client_kwargs": {"timeout": timeout, "trust_env": True}}


def filesystem(url: str) -> tuple[Any, str]:
    import fsspec

    if url.partition("://")[0] not in SCHEMES or "::" in url:
        raise UnusableRow(f"unsupported URL: {shown(url)}; it must begin with one of {', '.join(SCHEMES)}")
    try:
        return fsspec.url_to_fs(url, **storage_options(url))
    except (ImportError, ValueError) as error:
        raise UserError(f"Cannot open {shown(url)}: {error}") from None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    """The HTTP status behind an error. fsspec calls any failure to look at a file "not found"."""
    for cause in _causes(error):
        if status := getattr(cause, "status", None) or getattr(getattr(cause, "response", None), "status_code", None):
            return status
    return 404 if all(isinstance(cause, FileNotFoundError) for cause in _causes(error)) else None


class Patience:
    """Waits out one outage. Make a new one after any success."""

    def __init__(self, name: str, exists: bool = False) -> None:
        """If the file is known to exist, "not found" is a failure like any other."""
        self.name, self.exists, self.pause, self.deadline = shown(name), exists, 0.25, 0.0
        try:
            self.seconds = float(os.environ.get(PATIENCE_VARIABLE, PATIENCE_SECONDS))
        except ValueError:
            raise UserError(f"{PATIENCE_VARIABLE} must be a number of seconds.") from None

    def wait(self, error: Exception) -> None:
        """Returns when it is time to try again, and raises if that is of no use."""
        status, root = _status(error), list(_causes(error))[-1]
        status = None if self.exists and status == 404 else status
        reason = f"HTTP {status}" if status else shown(f"{type(root).__name__}: {root}")
        if status in (404, 410):
            raise UnusableRow(f"no such file: {self.name}") from None
        refused = status and 400 <= status < 500 and status not in (408, 429)
        if isinstance(error, UserError):
            raise error
        if refused or isinstance(root, PermissionError | ValueError | TypeError | KeyError | ImportError):
            raise UserError(f"Cannot read {self.name}: {reason}.") from None
        patience = self.seconds
        if not self.deadline:
            self.deadline = time.monotonic() + patience
            print(f"{self.name} failed ({reason}). Trying again for up to {patience:g} s.", file=sys.stderr)
        if (left := self.deadline - time.monotonic()) <= 0:
            raise UserError(
                f"{self.name} has been out of reach for {patience:g} s ({reason}). Run the same command again when "
                f"it is back. {PATIENCE_VARIABLE} sets how long to wait."
            ) from None
        time.sleep(min(self.pause, left))
        self.pause = min(2 * self.pause, 15)


def patiently(name: str, work: Callable[[], T], exists: bool = False) -> T:
    patience = Patience(name, exists)
    while True:
        try:
            return work()
        except Exception as error:  # the clients behind fsspec share no base class
            patience.wait(error)


class _Ranges(io.RawIOBase):
    """Reads by ranged requests. A failure reads as the file's end, because C decoders cannot pass one on."""

    def __init__(self, url: str) -> None:
        (self.fs, self.path), self.url, self.at = filesystem(url), url, 0
        self.failure: UserError | None = None
        self.whole: bytes | None = None  # from a server that knows no ranges
        self.size = patiently(url, lambda: self.fs.size(self.path))
        if self.size is None:
            self.whole = patiently(url, lambda: self.fs.cat_file(self.path))
            self.size = len(self.whole)

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        self.at = max(0, offset + (0, self.at, self.size)[whence])
        return self.at

    def _fetch(self, end: int) -> bytes:
        part = self.fs.cat_file(self.path, start=self.at, end=end) if self.whole is None else self.whole
        if len(part) == self.size:
            self.whole, part = part, part[self.at : end]
        if len(part) != end - self.at:
            raise ConnectionError("the answer was cut short")
        return part

    def readinto(self, buffer: Any) -> int:
        if self.failure or (end := min(self.size, self.at + len(buffer))) <= self.at:
            return 0
        try:
            part = patiently(self.url, lambda: self._fetch(end))
        except UserError as error:
            self.failure = error
            return 0
        buffer[: len(part)], self.at = part, end
        return len(part)


@contextmanager
def opened(url: str, block: int = 1 << 18) -> Iterator[io.BufferedReader]:
    """A file that fetches only the blocks that are read. What went wrong meanwhile is raised at the end."""
    ranges = _Ranges(url)
    try:
        yield io.BufferedReader(ranges, block)
    finally:
        if ranges.failure:
            raise ranges.failure from None


def fetch(url: str, largest: int) -> bytes | None:
    """The whole file, unless it has more than `largest` bytes."""
    with opened(url, 1) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        return file.read(size) if size <= largest else None
