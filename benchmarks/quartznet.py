"""A QuartzNet training step from features in memory: forward, CTC, backward and AdamW."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks import textbook
from benchmarks.timing import DEVICE, line_up, make_parser, race
from voxtrain.models.quartznet import LAYOUTS, QuartzNet, Size

REPEATS = {"5x5": 1, "10x5": 2, "15x5": 3}


def build(ours: bool, size: Size, clips: int, frames: int) -> tuple[nn.Module, Callable[[], Tensor]]:
    torch.manual_seed(0)
    features, tokens = torch.randn(clips, frames, 64).to(DEVICE), torch.randint(1, 29, (clips, frames // 7)).to(DEVICE)
    model = (QuartzNet(LAYOUTS[size], 64, 29) if ours else textbook.QuartzNet(REPEATS[size])).to(DEVICE)
    # Ours pays for masking its padding. The textbook model ignores padding.
    inputs = (features, torch.full((clips,), frames, device=DEVICE)) if ours else (features.mT.contiguous(),)

    def loss() -> Tensor:
        logits = model(*inputs)[0].transpose(0, 1) if ours else model(*inputs).permute(2, 0, 1)
        lengths = torch.full((clips,), len(logits)), torch.full((clips,), tokens.shape[1])
        return F.ctc_loss(logits.float().log_softmax(-1), tokens, *lengths)

    return model, loss


def main() -> None:
    parser = make_parser(__doc__, clips=8, frames=800)
    parser.add_argument("--size", choices=list(REPEATS), default="5x5")
    arguments = parser.parse_args()
    shape = arguments.size, arguments.clips, arguments.frames
    contenders = line_up(partial(build, True, *shape), {"textbook nn.Conv1d": partial(build, False, *shape)})
    race("QuartzNet {}, {} × {} frames".format(*shape), contenders, arguments)


if __name__ == "__main__":
    main()
