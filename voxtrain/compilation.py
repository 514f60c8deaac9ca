"""Compile a run's model once, before its first step.

Accelerate would wrap the model, which renames the weights in checkpoints, and compile for whichever batches came first,
which differ after a resume. Here only `forward` is replaced, and it is always compiled for the same batch.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any, Final

import torch
from accelerate.utils import TorchDynamoPlugin
from torch import Tensor

from voxtrain.corpora import batches_of
from voxtrain.data.batching import Batch
from voxtrain.hardware import on_gpu
from voxtrain.processes import say
from voxtrain.settings import Settings
from voxtrain.step import Stepper
from voxtrain.task import Task

MISFITS: Final = "eager_on_recompile"
REHEARSALS = 3  # batches, where their shapes vary


def compiler_options(settings: Settings) -> dict[str, Any]:
    """The launcher's arguments for `torch.compile`, or none if the run is not to be compiled."""
    launcher, wanted = TorchDynamoPlugin().to_dict(), settings.torch_compile
    named = launcher["backend"] != "no"
    if wanted is False or not (named or wanted is True or (wanted == "gpu" and on_gpu())):
        return {}
    backend = launcher["backend"] if named else "inductor"
    options = {"backend": backend, "fullgraph": launcher["fullgraph"]}
    return options | ({"mode": launcher["mode"]} if backend == "inductor" else {})


def compiled(forward: Callable[..., Any], one_shape: bool, **options: Any) -> Callable[..., Any]:
    """Unless `one_shape`, one graph serves every batch size and length."""
    from torch._inductor import config, lowering

    # Inductor's own lowering ends in this same call, but on the way it ties the graph to the first batch's length.
    backward = torch.ops.aten.convolution_backward.default
    lowering.lowerings[backward] = lowering.fallback_handler(backward)
    config.layout_optimization = False  # the models see to that; and it bakes one length into the strides of attention
    torch._dynamo.config.optimize_ddp = False  # it cuts the graph up to overlap transfers, which are small here
    torch.fx.experimental._config.use_duck_shape = False  # sizes that happen to be equal need not stay so
    graph = torch.compile(forward, **options)

    def marked(*inputs: Any) -> Any:
        for x in inputs:  # `dynamic=True` would make symbols of the settings too
            for dim in range(x.ndim if isinstance(x, Tensor) else 0):
                torch._dynamo.maybe_mark_dynamic(x, dim)
        return graph(*inputs)

    return graph if one_shape else marked


def _first_batches(task: Task, count: int) -> list[Batch]:
    """The same at every launch, with the most clips first: a graph made for one clip would fit no more."""
    batches = list(islice(batches_of(task.stream), count))
    if task.unlabeled:
        batches = [replace(a, unlabeled=b) for a, b in zip(batches, batches_of(task.unlabeled), strict=False)]
    return sorted(batches, key=lambda batch: -len(batch.clips))


def compile_model(stepper: Stepper, settings: Settings) -> None:
    if not (options := compiler_options(settings)):
        return
    say("Compiling. That takes minutes the first time; --torch_compile false starts at once.")
    task, model, start = stepper.task, stepper.accelerator.unwrap_model(stepper.model), time.perf_counter()
    waiting = _first_batches(task, 1 if task.one_shape else REHEARSALS)
    first = waiting[0]
    plain, model.forward = model.forward, compiled(model.forward, task.one_shape, **options)
    try:
        while waiting:
            stepper.rehearse(waiting[0])
            if waiting.pop(0) is first and (task.one_shape or settings.full_determinism or not on_gpu()):
                # The odd batch that the graph does not fit runs plainly. A new graph would take over others too.
                model.forward = torch.compiler.set_stance(MISFITS)(model.forward)
    except Exception as error:  # the compiler and the code that it writes share no base class
        model.forward = plain
        for batch in waiting:  # other processes may be waiting in these; and a fault of the model's own shows here
            stepper.rehearse(batch)
        say(f"Training uncompiled, because the compiler failed: {str(error).strip().partition(chr(10))[0]}")
    else:
        say(f"Compiled in {time.perf_counter() - start:.0f} s.")
