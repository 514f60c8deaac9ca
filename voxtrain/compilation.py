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

from voxtrain.corpora import early_batches
from voxtrain.data.batching import Batch
from voxtrain.hardware import on_gpu
from voxtrain.processes import say
from voxtrain.settings import Settings
from voxtrain.step import Stepper
from voxtrain.task import Task

MISFITS: Final = "eager_on_recompile"
REHEARSALS = 3  # batches


def compiler_options(settings: Settings) -> dict[str, Any]:
    """The launcher's arguments for `torch.compile`, or none if the run is not to be compiled."""
    launcher, wanted = TorchDynamoPlugin().to_dict(), settings.torch_compile
    named = launcher["backend"] != "no"
    if wanted is False or not (named or wanted is True or (wanted == "gpu" and on_gpu())):
        return {}
    backend = launcher["backend"] if named else "inductor"
    options = {"backend": backend, "fullgraph": launcher["fullgraph"]}
    mode = launcher["mode"]
    if settings.gradient_accumulation_steps > 1:  # a CUDA graph's replay would overwrite the gradients so far
        mode = {"reduce-overhead": "default", "max-autotune": "max-autotune-no-cudagraphs"}.get(mode, mode)
    return options | ({"mode": mode} if backend == "inductor" else {})


def compiled(forward: Callable[..., Any], one_shape: bool, **options: Any) -> Callable[..., Any]:
    """Unless `one_shape`, one graph serves every batch size and length."""
    from torch._inductor import config, lowering

    torch._dynamo.config.optimize_ddp = False  # it cuts the graph up to overlap transfers, which are small here
    config.layout_optimization = one_shape  # it would bake one length into the strides of attention
    graph = torch.compile(forward, **options)
    if one_shape:
        return graph
    # Inductor's own lowering ends in this same call, but on the way it ties the graph to the first batch's length.
    backward = torch.ops.aten.convolution_backward.default
    lowering.lowerings[backward] = lowering.fallback_handler(backward)
    torch.fx.experimental._config.use_duck_shape = False  # sizes that happen to be equal need not stay so

    def marked(*inputs: Any) -> Any:
        for x in inputs:  # `dynamic=True` would make symbols of the settings too
            for dim in range(x.ndim if isinstance(x, Tensor) else 0):
                torch._dynamo.maybe_mark_dynamic(x, dim)
        return graph(*inputs)

    return marked


def _first_batches(task: Task) -> list[Batch]:
    """The same at every launch. The fullest leads: a graph made for one clip, or a batch that lost one, fits few."""
    batches = list(islice(early_batches(task.stream), REHEARSALS))
    if task.unlabeled:
        batches = [replace(a, unlabeled=b) for a, b in zip(batches, early_batches(task.unlabeled), strict=False)]
    return sorted(batches, key=lambda batch: -len(batch.clips))


def compile_model(stepper: Stepper, settings: Settings) -> None:
    if not (options := compiler_options(settings)) or not (waiting := _first_batches(stepper.task)):
        return
    say("Compiling. That takes minutes the first time; --torch_compile false starts at once.")
    model, one_shape = stepper.accelerator.unwrap_model(stepper.model), stepper.task.one_shape
    first, start = waiting[0], time.perf_counter()
    plain, model.forward = model.forward, compiled(model.forward, one_shape, **options)
    try:
        while waiting:
            stepper.rehearse(waiting[0])
            if waiting.pop(0) is first and (one_shape or settings.full_determinism or not on_gpu()):
                # The odd batch that the graph does not fit runs plainly. A new graph would take over others too.
                model.forward = torch.compiler.set_stance(MISFITS)(model.forward)
    except Exception as error:  # the compiler and the code that it writes share no base class
        model.forward = plain
        for batch in waiting:  # other processes may be waiting in these; and a fault of the model's own shows here
            stepper.rehearse(batch)
        reason = str(error).strip().partition("\n")[0]
        print(f"Process {stepper.accelerator.process_index} trains uncompiled, because the compiler failed: {reason}")
    else:
        # If a later batch needs a graph of its own and that fails, the batch runs plainly.
        model.forward = torch._dynamo.config.patch(suppress_errors=on_gpu())(model.forward)
        say(f"Compiled in {time.perf_counter() - start:.0f} s.")
