"""Stop at a step's edge, on all processes together: for a signal, a lost launcher, or one process's trouble."""

import atexit
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NoReturn

import psutil
import torch
import torch.distributed as distributed
from accelerate.utils import gather_object

from voxtrain.data.errors import UserError

ORPHAN_SECONDS = 30  # that a process whose launcher has died gets for its checkpoint
WAIT_SECONDS = 1  # that data may still take after a signal
ECHO_SECONDS = 2  # one Ctrl-C arrives twice, from the terminal and from the launcher


class Stopped(BaseException):
    """The run was asked to stop. Like KeyboardInterrupt, it is not an error for retries to catch."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal = signal.Signals(signal_number)


def _is_launcher(process: psutil.Process) -> bool:
    names = {os.path.basename(word).partition(".")[0] for word in process.cmdline()[:3]}
    return bool(names & {"accelerate", "accelerate-launch", "torchrun", "torch"})


def _orphaned() -> bool:
    """Whether a launcher started this process, and died while it was still importing."""
    if "TORCHELASTIC_RUN_ID" in os.environ:  # a launcher of the user's own would be some Python program
        return not any(
            _is_launcher(p) or (p.pid != 1 and "python" in " ".join(p.cmdline()[:1]))
            for p in psutil.Process().parents()
        )
    (errors := select.poll()).register(2, 0)  # a lone process's stderr is a pipe to its launcher
    return "ACCELERATE_DYNAMO_BACKEND" in os.environ and bool(errors.poll(0))


def follow_launcher() -> None:
    """If a launcher started this process, take its death for SIGTERM. A shell's exit is no reason to stop."""
    parent, launched = os.getppid(), "TORCHELASTIC_RUN_ID" in os.environ
    with suppress(psutil.Error):  # another user's process may be hidden
        if _orphaned():
            os._exit(1)
        launched = launched or _is_launcher(psutil.Process(parent))
    if not launched:
        return

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # it was a pipe to the launcher
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(ORPHAN_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def leave(status: int) -> NoReturn:
    """End this process. One of several skips the interpreter's teardown.

    Gloo's threads outlive their group. One that lets go of a tensor during the teardown aborts the process, and the
    launcher would report a finished run as failed.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        sys.exit(status)
    atexit._run_exitfuncs()
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError):
            stream.flush()
    os._exit(status)


class Stop:
    """While entered, SIGTERM and Ctrl-C only ask. A later Ctrl-C exits at once."""

    def __init__(self, timeout: float) -> None:
        self.reason: BaseException | None = None
        self.since, self.waiting = 0.0, False
        # On the host, so that asking the others never waits for a GPU.
        several = distributed.is_initialized() and distributed.get_world_size() > 1
        self.group: Any = distributed.new_group(backend="gloo", timeout=timedelta(seconds=timeout)) if several else None

    def __enter__(self) -> "Stop":
        self.handlers = {number: signal.signal(number, self._asked) for number in (signal.SIGTERM, signal.SIGINT)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self.handlers.items():
            if not self.since:  # otherwise the signal's echo would cut the exit short
                signal.signal(number, handler)

    def _asked(self, number: int, _: object) -> None:
        if self.since and number == signal.SIGINT and time.monotonic() - self.since > ECHO_SECONDS:
            os._exit(128 + number)
        self.since, self.reason = self.since or time.monotonic(), self.reason or Stopped(number)
        if self.waiting:
            signal.signal(signal.SIGALRM, self._give_up)
            signal.setitimer(signal.ITIMER_REAL, WAIT_SECONDS, WAIT_SECONDS)

    def _give_up(self, *_: object) -> None:
        if self.waiting and self.reason:
            raise self.reason

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Around a wait for data. Its trouble becomes the reason to stop, and a signal does not sit out an outage."""
        try:
            self.waiting = True
            yield
        except (UserError, Stopped) as error:
            self.reason = self.reason or error
        finally:
            self.waiting = False
            if self.since:
                signal.setitimer(signal.ITIMER_REAL, 0)

    def check(self) -> None:
        """Every process calls this at the same point. If any has a `reason` to stop, all raise it."""
        wanted = torch.tensor(int(self.reason is not None))
        if self.group:
            distributed.all_reduce(wanted, group=self.group)
        if wanted:
            raise next(reason for reason in gather_object([self.reason]) if reason)
