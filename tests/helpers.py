"""Corpus builders, and the commands that users type."""

import importlib
import io
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import get_type_hints

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import torch
from accelerate.state import AcceleratorState
from safetensors.torch import load_file

from voxtrain.cli import main
from voxtrain.script import parse_settings

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
CORPORA = Path(os.environ.get("VOXTRAIN_CORPORA", ROOT.parent / "shared" / "corpora"))
needs_recordings = pytest.mark.skipif(not CORPORA.is_dir(), reason="set VOXTRAIN_CORPORA to the recorded corpora")


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def tone(path, seconds=0.3, rate=16_000, channels=1, hertz=440, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    wave = 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)
    soundfile.write(path, np.tile(wave[:, None], channels), rate, **options)
    return str(path)


def tones(folder, count):
    """Manifest rows for `count` clips of 0.1 to 0.5 s."""
    return [
        {"audio_filepath": tone(folder / f"{folder.name}-{n}.wav", 0.1 + n * 7 % 41 / 100), "text": f"clip {n}"}
        for n in range(count)
    ]


def write_parquet(path, rows, row_group_size=None):
    """Manifest rows as `datasets` stores them, with the audio inside."""
    path.parent.mkdir(parents=True, exist_ok=True)
    records = [
        {"audio": {"bytes": Path(row["audio_filepath"]).read_bytes(), "path": row["audio_filepath"]}}
        | {key: value for key, value in row.items() if key != "audio_filepath"}
        for row in rows
    ]
    pq.write_table(pa.Table.from_pylist(records), path, row_group_size=row_group_size)
    return str(path)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def launch_command(script, *flags, processes=1):
    two = ["--config_file", "accelerate_configs/multi_cpu.yaml", "--main_process_port", free_port()]
    return [str(word) for word in [BIN / "accelerate", "launch", *(two if processes == 2 else []), script, *flags]]


def run(command, ok=True, env=None):
    command, env = [str(word) for word in command], os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
    done = subprocess.run(
        command, cwd=ROOT, env=env, text=True, capture_output=True, stdin=subprocess.DEVNULL, timeout=1500
    )
    assert (done.returncode == 0) == ok, done.stdout + done.stderr
    return done


def launch(script, *flags, processes=1, **options):
    return run(launch_command(script, *flags, processes=processes), **options)


def cli(*words, **options):
    return run([sys.executable, "-m", "voxtrain", *words], **options)


def kill_at_step(command, output, step):
    """SIGKILL a launcher and all below it once `step` has been logged."""
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    launcher = psutil.Popen(command, cwd=ROOT, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    metrics, deadline = output / "metrics.jsonl", time.monotonic() + 600
    while not (metrics.exists() and f'"step": {step},' in metrics.read_text()):
        assert launcher.poll() is None and time.monotonic() < deadline
        time.sleep(0.005)
    family = [launcher, *launcher.children(recursive=True)]
    for process in family:
        process.kill()
    psutil.wait_procs(family, timeout=5)


def assert_same_weights(a, b):
    a, b = (load_file(path / "model.safetensors" if path.is_dir() else path) for path in (a, b))
    assert a.keys() == b.keys()
    assert [name for name in a if not torch.equal(a[name], b[name])] == []


def wandb_records(path):
    """An offline run's log is a 7-byte header, then 32 KiB blocks of record fragments."""
    from wandb.proto.wandb_internal_pb2 import Record

    log, at, pending = path.read_bytes(), 7, b""
    while at + 7 <= len(log):
        if (left := 32768 - at % 32768) < 7:
            at += left
            continue
        _, length, kind = struct.unpack_from("<IHB", log, at)
        pending, at = pending + log[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # a whole record, or the last part of one
            yield Record.FromString(pending)
            pending = b""


def wandb_history(output):
    (path,) = output.glob("wandb/offline-run-*/*.wandb")
    rows = [record.history.item for record in wandb_records(path) if record.history.item]
    rows = [{item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in row} for row in rows]
    return rows, path.parent / "files"


def in_process(script, *flags):
    """A script's `main` on its parsed flags, without the ten seconds that a launch takes."""
    module = importlib.import_module(script)
    settings = parse_settings(get_type_hints(module.main)["settings"], ["--report_to", "none", *map(str, flags)])
    settings.cpu_threads = 1
    try:
        module.main(settings)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)


def command(*words):
    """What `voxtrain WORDS` prints to stdout, run in this process."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with redirect_stdout(io.StringIO()) as output:
            main([str(word) for word in words])
    finally:
        signal.signal(signal.SIGTERM, handler)
    return output.getvalue()
