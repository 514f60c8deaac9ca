"""An ECAPA-TDNN training step from features in memory: forward, a softmax loss, backward and AdamW.

SpeechBrain joins the race where it can be imported.
"""

import importlib.util
import sys
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks import textbook
from benchmarks.timing import DEVICE, Build, line_up, make_parser, race
from voxtrain.models.tdnn import Ecapa


def build(which: str, channels: int, clips: int, frames: int) -> tuple[nn.Module, Callable[[], Tensor]]:
    torch.manual_seed(0)
    features, labels = torch.randn(clips, frames, 80).to(DEVICE), torch.randint(192, (clips,)).to(DEVICE)
    model: nn.Module
    inputs: tuple[Tensor | None, ...]
    if which == "ours":
        model, inputs = Ecapa(80, channels, 192), (features, None)
    elif which == "textbook":
        model, inputs = textbook.Ecapa(channels), (features.mT.contiguous(),)
    else:
        from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN

        model, inputs = ECAPA_TDNN(80, channels=[channels] * 4 + [1536]), (features,)
    return model.to(DEVICE), lambda: F.cross_entropy(model(*inputs).flatten(1).float(), labels)


def main() -> None:
    parser = make_parser(__doc__, clips=32, frames=200)
    parser.add_argument("--channels", type=int, choices=[512, 1024], default=512)
    arguments = parser.parse_args()
    shape = arguments.channels, arguments.clips, arguments.frames
    peers: dict[str, Build] = {"textbook nn.Conv1d": partial(build, "textbook", *shape)}
    if importlib.util.find_spec("speechbrain"):
        peers["SpeechBrain"] = partial(build, "speechbrain", *shape)
    else:
        print("SpeechBrain is not installed, so it is left out. See docs/benchmarks.md.", file=sys.stderr)
    race("ECAPA-{}, {} × {} frames".format(*shape), line_up(partial(build, "ours", *shape), peers), arguments)


if __name__ == "__main__":
    main()
