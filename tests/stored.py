"""Tiny model folders as format version 1 wrote them, rebuilt from `format1.json` with no help from today's code.

Each entry holds the folder's JSON files, its weights' names and shapes, and what the model gave when the format was
new. The weights follow from their names. Never change an entry: add a file for the next format.
"""

import json
import zlib
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

STORED = Path(__file__).with_name("format1.json")


def uniform(name, count):
    """From -1 to 1. `RandomState`, unlike NumPy's newer generators, promises the same numbers for ever."""
    return np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, count).astype(np.float32)


def weights(shapes):
    made = {}
    for name, shape in shapes.items():
        values = uniform(name, int(np.prod(shape))).reshape(shape)
        if name.endswith("num_batches_tracked"):
            made[name] = np.zeros(shape, np.int64)
        elif name == "head.timing.weight":  # so that tokens last about as long as real ones
            made[name] = values / 10
        elif len(shape) > 1:
            made[name] = values * np.float32(2 / np.sqrt(values[0].size))
        else:
            made[name] = np.asarray(values / 10 + name.endswith(("weight", "var", "spread", "gain")), np.float32)
    return made


def recording():
    time = np.arange(24_000) / 16_000
    return (np.sin(2 * np.pi * 900 * time**2) * np.sin(9 * time) / 2 + uniform("noise", len(time)) / 20).astype(
        np.float32
    )


def write_stored(folder, name, entry=None):
    entry = entry or json.loads(STORED.read_text(encoding="utf-8"))[name]
    folder.mkdir(parents=True)
    for file, content in entry["files"].items():
        (folder / file).write_text(json.dumps(content))
    save_file(weights(entry["shapes"]), folder / "model.safetensors")
    return folder
