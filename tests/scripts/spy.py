"""`spy.py SCRIPT FLAGS...` runs a training script, and writes down what each process saw and ended with.

SPY_POISON="RANK:STEP,STEP" turns that process's audio into infinities on those steps.
"""

import json
import os
import runpy
import sys
from pathlib import Path

from safetensors.torch import save_file

from voxtrain import loop
from voxtrain.data.feed import Feed

rank, seen = os.environ.get("RANK", "0"), []
poisoned_rank, _, poisoned_steps = os.environ.get("SPY_POISON", "").partition(":")
real_deliveries, real_train = Feed.deliveries, loop.train


def deliveries(self, cache=False, once=False):
    for delivery in real_deliveries(self, cache, once):
        if not once:
            seen.append({"epoch": delivery.position.cursors[0].epoch, "ids": [c.row.id for c in delivery.batch.clips]})
            if rank == poisoned_rank and str(len(seen)) in poisoned_steps.split(","):
                delivery.batch.audio.fill_(float("inf"))
        yield delivery


def train(accelerator, settings, model, optimizer, task):
    output = Path(settings.output_dir)
    try:
        real_train(accelerator, settings, model, optimizer, task)
    finally:
        (output / f"seen-{rank}.json").write_text(json.dumps(seen))
    save_file(accelerator.unwrap_model(model).state_dict(), output / f"weights-{rank}.safetensors")


Feed.deliveries, loop.train = deliveries, train
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
