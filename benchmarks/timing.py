"""Time training steps side by side.

Each contender lives in a process of its own, so that a process-wide setting of one cannot help another. They take
turns, so that a change in the machine's load falls on all alike.
"""

import argparse
import json
import multiprocessing
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from voxtrain.hardware import keep_freed_memory

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
Build = Callable[[], tuple[nn.Module, Callable[[], Tensor]]]  # a model on DEVICE, and its loss on a fixed batch


class Contender(NamedTuple):
    name: str
    build: Build
    precision: str
    tuned_malloc: bool = False  # as voxtrain's scripts run on a CPU
    peer: bool = False  # as shipped; ratios are against the fastest of these


def line_up(ours: Build, peers: dict[str, Build]) -> list[Contender]:
    contenders = []
    for precision in ("fp32", "bf16"):
        for name, build in peers.items():
            contenders.append(Contender(name, build, precision, peer=True))
            if DEVICE.type == "cpu":
                contenders.append(Contender(f"{name}, with our malloc setting", build, precision, tuned_malloc=True))
        contenders.append(Contender("voxtrain", ours, precision, tuned_malloc=DEVICE.type == "cpu"))
    return contenders


def _serve(contender: Contender, pipe: Connection) -> None:
    if contender.tuned_malloc:
        keep_freed_memory()
    torch.backends.cudnn.benchmark = True
    model, loss = contender.build()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    while pipe.recv():
        start = time.perf_counter()
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=contender.precision == "bf16"):
            value = loss()
        value.backward()
        optimizer.step()
        optimizer.zero_grad()
        value.item()  # waits for the device
        pipe.send(time.perf_counter() - start)


def race(work: str, contenders: Sequence[Contender], arguments: argparse.Namespace) -> None:
    """Print each contender's best step, after two rounds of warm-up."""
    context, pipes = multiprocessing.get_context("spawn"), []
    times: list[list[float]] = [[] for _ in contenders]
    with ExitStack() as stack:
        for contender in contenders:
            here, there = context.Pipe()
            context.Process(target=_serve, args=(contender, there), daemon=True).start()
            there.close()
            stack.callback(here.send, False)
            pipes.append(here)
        for _ in range(2 + arguments.rounds):
            for pipe, own in zip(pipes, times, strict=True):
                pipe.send(True)
                own.append(pipe.recv())
    best = [min(own[2:]) for own in times]
    baseline = min(seconds for seconds, contender in zip(best, contenders, strict=True) if contender.peer)
    rows: list[dict[str, Any]] = [
        {"name": c.name, "precision": c.precision, "ms": round(1000 * s), "speedup": round(baseline / s, 2)}
        for c, s in zip(contenders, best, strict=True)
    ]
    if arguments.json:
        print(json.dumps({"work": work, "device": DEVICE.type, "torch": torch.__version__, "results": rows}))
        return
    print(f"{work}; {DEVICE.type}, {torch.get_num_threads()} threads, torch {torch.__version__}\n")
    print("| Implementation | Precision | ms | Speed-up |\n|---|---|---|---|")
    for row in rows:
        print("| {name} | {precision} | {ms:,} | {speedup:.2f}x |".format(**row))


def make_parser(description: str | None, clips: int, frames: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--clips", type=int, default=clips)
    parser.add_argument("--frames", type=int, default=frames)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", action="store_true")
    return parser
