"""`voxtrain export`: write a model as one ONNX file, and check that file in onnxruntime."""

import json
import logging
import warnings
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from voxtrain.data.errors import UserError
from voxtrain.inference import Predictor, all_or_error
from voxtrain.terminal import new_file

LARGEST = 2_000_000_000  # bytes in one ONNX file


@dataclass
class Graph:
    """What a task exports."""

    module: nn.Module
    axes: Mapping[str, Mapping[int, str]]  # each input, with the names of its axes that may vary
    output: str
    cases: Sequence[tuple[Tensor, ...]]  # inputs of several lengths; the first is traced
    difference: Callable[[np.ndarray, np.ndarray], float]  # of PyTorch's output and onnxruntime's
    tolerance: float
    metadata: Mapping[str, Any]  # what a user of the file needs besides it


def waveforms(sample_rate: int, paths: Sequence[str]) -> list[tuple[Tensor]]:
    """Batches of noise that swells and fades, and then the user's own recordings."""
    generator, cases = torch.Generator().manual_seed(0), []
    for clips, seconds in (2, 1.37), (1, 0.21), (1, 6.5):
        noise = torch.randn(clips, round(seconds * sample_rate), generator=generator)
        cases.append((0.05 * noise * (1.1 + torch.linspace(0, 25 * seconds, noise.shape[1]).sin()),))
    first_minute = Predictor[Tensor](
        sample_rate,
        lambda batch: [audio[None, : clip.samples] for audio, clip in zip(batch.audio, batch.clips, strict=True)],
        lambda clip: [replace(clip, frames=min(clip.frames, 60 * clip.file_rate))],
    )
    return cases + [(audio,) for audio in all_or_error(first_minute, paths)]


def _write(graph: Graph, path: Path) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            graph.module,
            graph.cases[0],
            input_names=list(graph.axes),
            output_names=[graph.output],
            dynamic_shapes=tuple(dict(axes) or None for axes in graph.axes.values()),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they hold stack traces, with local paths
    program.model.metadata_props["voxtrain"] = json.dumps(graph.metadata)
    program.save(path, external_data=False)


@torch.no_grad()
def export(graph: Graph, arguments: Namespace) -> None:
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError:
        raise UserError("Export needs the `onnx` extra: pip install onnxruntime onnxscript") from None
    if sum(parameter.nbytes for parameter in graph.module.parameters()) > LARGEST:
        raise UserError(f"{arguments.model} has over {LARGEST / 1e9:g} GB of weights, which one ONNX file cannot hold.")
    graph.module.cpu().eval()
    with new_file(arguments.output, arguments.overwrite) as path:
        _write(graph, path)
        session, worst = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]), 0.0
        for case in graph.cases:
            ours = graph.module(*case).numpy()
            (theirs,) = session.run(None, {name: x.numpy() for name, x in zip(graph.axes, case, strict=True)})
            difference = graph.difference(ours, theirs) if ours.shape == theirs.shape else np.inf
            if not difference <= graph.tolerance:
                raise UserError(
                    f"Nothing was written: in onnxruntime, the {graph.output} for an input of {list(case[0].shape)} "
                    f"differ from PyTorch's by {difference:.2g}, and the limit is {graph.tolerance:g}."
                )
            worst = max(worst, float(difference))
    result = {"path": arguments.output, "inputs": list(graph.axes), "output": graph.output, "difference": worst}
    text = f"{arguments.output}: {', '.join(graph.axes)} to {graph.output}. On {len(graph.cases)} inputs, "
    print(json.dumps(result) if arguments.json else f"{text}onnxruntime is within {worst:.1g} of PyTorch.")
