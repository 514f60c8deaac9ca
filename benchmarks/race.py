"""Time contenders side by side.

Each lives in a process of its own, so that a process-wide setting of one cannot help another. They take turns, so that
a change in the machine's load falls on all alike.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import Any

from benchmarks.contender import DEVICE
from voxtrain.hardware import native_bf16

PRECISIONS = ("bf16", "fp32") if native_bf16() else ("fp32",)
SECONDS = itemgetter("seconds")
QUIET = {
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OTEL_SDK_DISABLED": "true",
    "DO_NOT_TRACK": "1",
}


@dataclass(frozen=True)
class Contender:
    name: str
    builder: str  # MODULE.FUNCTION in this folder, which makes a `Turn` from the arguments
    arguments: dict[str, Any]
    precisions: Sequence[str] = PRECISIONS  # the fastest counts
    python: str = sys.executable
    malloc: bool = False  # whether glibc keeps freed memory, as it does in voxtrain's scripts

    def compiled(self) -> "Contender":
        return replace(self, name=f"{self.name}, compiled", arguments=self.arguments | {"compile": True})


class _Runner:
    """A contender's process, warmed up at each precision."""

    def __init__(self, contender: Contender, stack: ExitStack) -> None:
        self.contender, self.log = contender, stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        print(f"  {contender.name}", file=sys.stderr)
        cache = stack.enter_context(tempfile.TemporaryDirectory())  # empty, so that compile times are first times
        command = [contender.python, "-m", "benchmarks.contender", json.dumps(vars(contender))]
        env, root = os.environ | QUIET | {"TORCHINDUCTOR_CACHE_DIR": cache}, Path(__file__).parent.parent
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self.log, cwd=root, env=env, text=True)
        stack.enter_context(self.process)
        self.first = {precision: self.turn(precision) for precision in contender.precisions}
        self.turns = {precision: [self.turn(precision)] for precision in contender.precisions}

    def turn(self, precision: str) -> dict[str, float]:
        assert self.process.stdin and self.process.stdout
        print(precision, file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            self.log.seek(0)
            sys.exit(f"{self.log.read()[-4000:]}\n{self.contender.name} failed.")
        return json.loads(answer)

    def ranked(self) -> list[dict[str, Any]]:
        """Its best turn at each precision, fastest first."""
        bests = [{"precision": name, **min(turns, key=SECONDS)} for name, turns in self.turns.items()]
        return sorted(bests, key=SECONDS)

    def go_round(self) -> None:
        """A precision that is far behind drops out."""
        ranked = self.ranked()
        for best in ranked:
            if best["seconds"] < 1.25 * ranked[0]["seconds"]:
                self.turns[best["precision"]].append(self.turn(best["precision"]))

    def result(self) -> dict[str, Any]:
        best, *slower = self.ranked()
        row = {"name": self.contender.name, **best}
        if slower:
            row["slower_precision_ms"] = 1000 * slower[0]["seconds"]
        if self.contender.arguments.get("compile") and "first_step_seconds" not in row:
            row["compile_seconds"] = self.first[best["precision"]]["seconds"] - best["seconds"]
        return row


def race(peers: Sequence[Contender], ours: Sequence[Contender], rounds: int, compile: bool) -> list[dict[str, Any]]:
    """Each one's best turn, and its speed-up over the fastest peer as shipped.

    That peer also runs with our malloc setting and, with `compile`, under torch.compile on top of it.
    """
    with ExitStack() as stack:
        runners = [_Runner(peer, stack) for peer in peers]
        fastest = min(runners, key=lambda runner: runner.ranked()[0]["seconds"])
        helped = replace(fastest.contender, precisions=[fastest.ranked()[0]["precision"]])
        if DEVICE.type == "cpu":
            helped = replace(helped, name=f"{helped.name}, our malloc setting", malloc=True)
            runners.append(_Runner(helped, stack))
        runners += [_Runner(contender, stack) for contender in [*[helped.compiled()] * compile, *ours]]
        for _ in range(rounds):
            for runner in runners:
                runner.go_round()
    rows = [runner.result() for runner in runners]
    baseline = min(row["seconds"] for row in rows[: len(peers)])
    return [row | {"speedup": baseline / row["seconds"]} for row in rows]
