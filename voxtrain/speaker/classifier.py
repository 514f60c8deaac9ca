"""Keep a model's class weights, and hand them to the speakers that a later run shares with it."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

NAMES, WEIGHTS = "classifier.json", "classifier.safetensors"


@dataclass
class Classes:
    speakers: Sequence[tuple[str, str]]  # (the corpus's file or folder name, id)
    speeds: Sequence[float]

    def __len__(self) -> int:
        return len(self.speeds) * len(self.speakers)

    def files(self, weight: Tensor) -> dict[str, Any]:
        """`weight` is `[speeds * speakers, sub-centres, size]`."""
        return {NAMES: json.dumps(vars(self)), WEIGHTS: safetensors.torch.save({"weight": weight.detach().cpu()})}

    @torch.no_grad()
    def inherit(self, weight: Tensor, folder: Path) -> int:
        """Copy into `weight` the classes that the model in `folder` knows. Returns how many speakers those are."""
        if not (folder / NAMES).exists():
            return 0
        old = Classes(**json.loads((folder / NAMES).read_text(encoding="utf-8")))
        source = safetensors.torch.load_file(folder / WEIGHTS)["weight"].unflatten(0, (len(old.speeds), -1))
        target, known = weight.unflatten(0, (len(self.speeds), -1)), self._known_to(old)
        centres = min(source.shape[2], target.shape[2])
        speeds = [(at, old.speeds.index(speed)) for at, speed in enumerate(self.speeds) if speed in old.speeds]
        for here, there in speeds:
            target[here, list(known), :centres] = source[there, list(known.values()), :centres].to(target)
        return len(known) if speeds else 0

    def _known_to(self, old: "Classes") -> dict[int, int]:
        """By corpus and id; or, since corpora get renamed, by an id that only one speaker has on each side."""
        known: dict[int, int] = {}
        for key in (tuple, lambda speaker: speaker[1]):
            here, there = ([key(speaker) for speaker in classes.speakers] for classes in (self, old))
            counts, places = (Counter(here), Counter(there)), {name: at for at, name in enumerate(there)}
            known |= {at: places[name] for at, name in enumerate(here) if counts[0][name] == counts[1][name] == 1}
        return known
