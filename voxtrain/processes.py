"""Start the `Accelerator`, and keep its processes in step."""

import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as distributed
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs, PartialState
from accelerate.utils import GradientAccumulationPlugin, TorchDynamoPlugin, broadcast_object_list, set_seed
from tqdm import tqdm

from voxtrain.data.errors import UserError
from voxtrain.hardware import choose_precision, cores, keep_freed_memory, on_gpu
from voxtrain.settings import Settings

T = TypeVar("T")


def make_accelerator(settings: Settings) -> Accelerator:
    """Also seeds, and fills in the settings that depend on the machine."""
    if settings.full_determinism:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    if settings.gradient_accumulation_steps == 1:
        settings.gradient_accumulation_steps = int(os.environ.get("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", 1))
    warnings.filterwarnings("ignore", ".*broadcast_buffers", FutureWarning)  # the only name that Accelerate takes
    timeout = timedelta(seconds=settings.ddp_timeout)
    if attempt := int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)):
        # After --max_restarts, the launcher's store still holds the addresses of the processes that died.
        store, rank, ranks = next(distributed.rendezvous("env://", timeout=timeout))
        store = distributed.PrefixStore(f"attempt-{attempt}", store)
        distributed.init_process_group("nccl" if on_gpu() else "gloo", None, timeout, ranks, rank, store)
    accelerator = Accelerator(
        cpu=not on_gpu(),  # left to itself, Accelerate starts CPU processes that do not know of each other
        mixed_precision=choose_precision(settings.mixed_precision),
        dynamo_plugin=TorchDynamoPlugin(backend="no"),  # see compilation.py
        log_with="wandb" if settings.report_to == "wandb" else None,
        # `Stepper` accumulates by itself, because it weighs batches by their size.
        gradient_accumulation_plugin=GradientAccumulationPlugin(num_steps=1, sync_with_dataloader=False),
        kwargs_handlers=[
            DistributedDataParallelKwargs(broadcast_buffers=False, gradient_as_bucket_view=True),
            InitProcessGroupKwargs(timeout=timeout),
        ],
    )
    if on_gpu():
        torch.backends.cudnn.benchmark = not settings.full_determinism
    else:
        keep_freed_memory()
    # The launcher gives every process one thread unless told otherwise.
    if settings.cpu_threads or (not on_gpu() and torch.get_num_threads() == 1):
        torch.set_num_threads(settings.cpu_threads or max(1, cores() // local_processes()))
    set_seed(settings.seed % 2**32)
    return accelerator


def local_processes() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def loader_workers(settings: Settings) -> int:
    if settings.dataloader_num_workers is not None:
        return settings.dataloader_num_workers
    return min(8, cores() // local_processes() - 1) if on_gpu() and cores() > local_processes() else 0


def say(message: str) -> None:
    if PartialState().is_main_process:
        with suppress(BrokenPipeError):  # whoever read the output has gone, which is no reason to lose a step
            tqdm.write(message)
            sys.stdout.flush()


def on_main(work: Callable[[], T]) -> T:
    """Do `work` in the main process, and give every process its result or its UserError."""
    outcome: list = [None]
    if PartialState().is_main_process:
        try:
            outcome = [work()]
        except UserError as error:
            outcome = [error]
        except OSError as error:
            outcome = [UserError(f"{error}. Check the disk's space and permissions, then run the same command again.")]
    if isinstance(result := broadcast_object_list(outcome)[0], UserError):
        raise result
    return result
