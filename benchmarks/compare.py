"""Race voxtrain against SpeechBrain, NeMo and textbook models, on the GPU if there is one.

make peers                            # SpeechBrain and NeMo, into .peers/
python -m benchmarks.compare --data DATA
python -m benchmarks.compare ecapa512 embed --no_compile --json
"""

import argparse
import json
import shutil
import sys
import tempfile
import timeit
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
import torch.nn.functional as F

from benchmarks import from_files, steps
from benchmarks.contender import DEVICE
from benchmarks.race import PRECISIONS, Contender, race
from voxtrain.data.audio import Decoder, probe
from voxtrain.data.demo import demo_corpus
from voxtrain.data.errors import UnusableRow
from voxtrain.data.sources import open_corpus

TOOLKITS = {
    "ecapa512": ["SpeechBrain", "NeMo"],
    "ecapa1024": ["SpeechBrain", "NeMo"],
    "quartznet5x5": ["NeMo"],
    "quartznet15x5": ["NeMo"],
    "resnet34": ["SpeechBrain"],
    "transcribe": ["NeMo"],
    "embed": ["SpeechBrain", "NeMo"],
}
WORKS = [*steps.SHAPES, "script", "batches", "padding", "transcribe", "embed"]
SCRIPT_CLIPS, RECIPE_SECONDS = 128, 500  # the batches of ecapa512.yaml and the QuartzNet recipes
COPIED = ".wav", ".flac", ".mp3", ".ogg", ".opus"  # what the peers can open; other clips become FLAC
RATES: dict[str, float] = {}
COLUMNS = {
    "name": ("Implementation", "{}"),
    "precision": ("Precision", "{}"),
    "ms": ("ms", "{:,.0f}"),
    "slower_precision_ms": ("At the other", "{:,.0f}"),
    "speedup": ("Speed-up", "{:.2f}x"),
    "audio_seconds_per_second": ("Audio s/s", "{:,.0f}"),
    "matrix_share": ("Of matrix rate", "{:.0%}"),
    "batch_size": ("Batch", "{}"),
    "data_wait_share": ("Data wait", "{:.0%}"),
    "first_step_seconds": ("First step, s", "{:.1f}"),
    "compile_seconds": ("Compile, s", "{:.0f}"),
    "peak_gb": ("Peak GB", "{:.1f}"),
    "padding_share": ("Padding", "{:.1%}"),
}


def matrix_rate(precision: str) -> float:
    """Operations a second in a large product, by the faster of two kernels. The best of all calls so far."""
    size, dtype = 2048 if DEVICE.type == "cpu" else 8192, torch.bfloat16 if precision == "bf16" else torch.float32
    a, b = torch.randn(2, size, size, device=DEVICE, dtype=dtype)
    image, filters = a.view(8, 1, -1, size).permute(0, 3, 1, 2), b[:, :, None, None]
    kernels = lambda: (a @ b)[0, 0].item(), lambda: F.conv2d(image, filters)[0, 0, 0, 0].item()
    seconds = min(min(timeit.repeat(kernel, number=1, repeat=20)) for kernel in kernels)
    RATES[precision] = max(RATES.get(precision, 0), 2 * size**3 / seconds)
    return RATES[precision]


@dataclass
class Comparison:
    options: argparse.Namespace
    scratch: Path

    def __call__(self, work: str) -> dict[str, Any]:
        print(work, file=sys.stderr)
        data = self.options.data
        if work == "padding":
            only = {"name": "voxtrain", "padding_share": from_files.padding(data, RECIPE_SECONDS)}
            return {"work": work, "input": f"batches of {RECIPE_SECONDS} s", "results": [only]}
        others = {"script": self._script, "batches": self._batches, "transcribe": self._command, "embed": self._command}
        described, seconds, rows = self._step(work) if work in steps.SHAPES else others[work](work)
        for row in rows:
            row["ms"], row["audio_seconds_per_second"] = 1000 * row["seconds"], seconds / row["seconds"]
        return {"work": work, "input": described, "results": rows}

    def _peers(self, work: str, builder: str, /, **arguments: Any) -> list[Contender]:
        python = Path(self.options.peers, "bin", "python").absolute()
        others = TOOLKITS.get(work, [])
        if others and not python.exists():
            print(f"  Left out, until you run `make peers`: {', '.join(others)}", file=sys.stderr)
            others = []
        return [
            Contender(
                name, builder, arguments | {"toolkit": name}, python=str(python) if name in others else sys.executable
            )
            for name in ["textbook", *others]
        ]

    def _step(self, work: str) -> tuple[str, float, list[dict[str, Any]]]:
        clips, length, bands = steps.SHAPES[work]
        arguments: dict[str, Any] = {"work": work, "clips": (clips := round(clips * self.options.scale))}
        ours = [Contender("voxtrain", "steps.ours", arguments, [p], malloc=True) for p in PRECISIONS]
        if self.options.compile and (DEVICE.type == "cuda" or steps.one_shape(work)):  # on a CPU, varying shapes lose
            ours.append(ours[0].compiled())
        rows = race(self._peers(work, "steps.peer", **arguments), ours, self.options.rounds, self.options.compile)
        operations, seconds = steps.operations(work, clips), length / (100 if bands > 1 else 16_000)
        for row in rows[-len(ours) :]:
            row["matrix_share"] = operations / row["seconds"] / matrix_rate(row["precision"])
        return f"{clips} × {seconds:.3g} s, {operations / 1e9:,.0f} GFLOP", clips * seconds, rows

    def _script(self, work: str) -> tuple[str, float, list[dict[str, Any]]]:
        peers = self._peers("ecapa512", "steps.peer", work="ecapa512", clips=SCRIPT_CLIPS)
        peer = next((peer for peer in peers if peer.name == "SpeechBrain"), peers[0])
        arguments = {"data": self.options.data, "scratch": str(self.scratch)}
        ours = Contender("train_speaker.py", "from_files.script", arguments, PRECISIONS[:1])
        both = [ours, *[ours.compiled()] * self.options.compile]
        rows = race([replace(peer, name=f"{peer.name} from memory")], both, self.options.rounds, False)
        return f"ecapa512.yaml, {SCRIPT_CLIPS} × 2 s", 2 * SCRIPT_CLIPS, rows

    def _batches(self, work: str) -> tuple[str, float, list[dict[str, Any]]]:
        described, seconds = self.sample
        arguments = {"manifest": str(self.scratch / "clips.jsonl")}
        ours = Contender("voxtrain", "from_files.batches", arguments, ["fp32"], malloc=True)
        loader = replace(ours, name="voxtrain, up to padded waveforms", arguments=arguments | {"features": False})
        peer = Contender("datasets and torchaudio", "usual_loops.batches", arguments, ["fp32"])
        rows = race([peer], [ours, loader], self.options.rounds, False)
        del rows[-1]["speedup"]  # it does less than the peer
        return f"{described}, one thread", seconds, rows

    def _command(self, work: str) -> tuple[str, float, list[dict[str, Any]]]:
        (described, seconds), arguments = self.sample, {"name": work, "folder": str(self.scratch / "clips")}
        peers = self._peers(work, "usual_loops.command", **arguments)
        arguments["scratch"] = str(self.scratch)
        ours = [Contender("voxtrain", "from_files.command", arguments, [precision]) for precision in PRECISIONS]
        return described, seconds, race(peers, ours, self.options.rounds, False)

    @cached_property
    def sample(self) -> tuple[str, float]:
        """Fill `clips/` and `clips.jsonl` with a random few of the corpus's clips. Describes them, and adds them up."""
        rows, lines, seconds = list(islice(open_corpus(self.options.data).rows(), 2000)), [], 0.0
        (self.scratch / "clips").mkdir()
        for number in np.random.default_rng(0).permutation(len(rows)):
            row = rows[number]
            suffix = Path(row.audio).suffix.lower() if isinstance(row.audio, str) else ""
            as_it_is = suffix in COPIED and not (self.options.format or row.start or row.duration)
            path = (
                self.scratch
                / "clips"
                / (f"{number}{suffix}" if as_it_is else f"{number}.{self.options.format or 'flac'}")
            )
            try:
                samples = Decoder().read(probe(row, self.options.rate))
            except UnusableRow:
                continue
            if as_it_is and isinstance(row.audio, str):
                shutil.copyfile(row.audio, path)
            else:
                soundfile.write(path, samples.clip(-1, 1), self.options.rate)
            lines.append(json.dumps({"audio_filepath": str(path)}) + "\n")
            if (seconds := seconds + soundfile.info(path).duration) >= 60 * self.options.minutes:
                break
        (self.scratch / "clips.jsonl").write_text("".join(lines))
        return f"{len(lines)} {path.suffix} files at {soundfile.info(path).samplerate:,} Hz, {seconds:.0f} s", seconds


def table(result: dict[str, Any]) -> str:
    columns = {key: column for key, column in COLUMNS.items() if any(key in row for row in result["results"])}
    lines = [[title for title, _ in columns.values()], ["---"] * len(columns)]
    lines += [
        [form.format(row[k]) if k in row else "" for k, (_, form) in columns.items()] for row in result["results"]
    ]
    return f"\n{result['work']}: {result['input']}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"by default all: {', '.join(WORKS)}")
    parser.add_argument("--data", help="a corpus that names speakers; by default the synthetic demo")
    parser.add_argument("--minutes", type=float, default=10, help="of it, for batches, transcribe and embed (10)")
    parser.add_argument("--format", choices=["wav", "flac", "mp3"], help="first convert those clips to this")
    parser.add_argument("--rate", type=int, default=16_000, help="and to this many Hz (16000)")
    parser.add_argument("--scale", type=float, default=1 if DEVICE.type == "cpu" else 8, help="multiplies steps' clips")
    parser.add_argument("--rounds", type=int, default=5, help="turns of each, of which the best counts (5)")
    parser.add_argument("--peers", default=".peers", help="the peers' environment (.peers)")
    parser.add_argument("--no_compile", dest="compile", action="store_false", help="leave out torch.compile")
    parser.add_argument("--json", action="store_true", help="print an object a line")
    options = parser.parse_args()
    if unknown := set(options.works) - set(WORKS):
        parser.error(f"{min(unknown)} is not one of {', '.join(WORKS)}")
    options.data = str(Path(options.data or demo_corpus() / "train.jsonl").absolute())
    device = torch.cuda.get_device_name() if DEVICE.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    rates = {f"{precision}_gflops": round(matrix_rate(precision) / 1e9) for precision in PRECISIONS}
    machine = {"device": device, "torch": torch.__version__, **rates}
    print(json.dumps(machine) if options.json else "; ".join(f"{key}: {value}" for key, value in machine.items()))
    with tempfile.TemporaryDirectory() as scratch:
        for result in map(Comparison(options, Path(scratch)), options.works or WORKS):
            print(json.dumps(result) if options.json else table(result), flush=True)


if __name__ == "__main__":
    main()
