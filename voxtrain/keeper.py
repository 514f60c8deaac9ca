"""Keep the best model, or the last where nothing is evaluated."""

import math
import shlex
import shutil
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from accelerate.utils import broadcast
from torch import nn

from voxtrain.averaging import Average
from voxtrain.checkpoints import Progress
from voxtrain.display import describe_metrics
from voxtrain.model_folder import read_config, write_model
from voxtrain.processes import on_main, say
from voxtrain.settings import Settings, shareable
from voxtrain.task import Task


class Keeper:
    def __init__(
        self,
        accelerator: Accelerator,
        settings: Settings,
        model: nn.Module,
        task: Task,
        folder: Path,
        progress: Progress,
    ) -> None:
        self.task, self.folder = task, folder
        self.model = accelerator.unwrap_model(model)
        task.plain_model.to(accelerator.device).eval()
        first = next(iter(task.evaluation.streams.values()), None)
        self.record: dict[str, Any] = {
            "id": progress.run_id,
            "fine_tuned": bool(getattr(settings, "init_from", None)),
            "synthetic": not settings.train_data,
            "judged_on": first.corpora[0].survey.fingerprint + task.evaluation.variant if first else None,
            "settings": shareable(settings),
        }
        self.kept = on_main(self._already_kept)
        first_step = 1 if settings.ema_decay else progress.steps + 1 - round(settings.average_share * progress.steps)
        self.average = Average(self.model, first_step, settings.ema_decay)

    def _already_kept(self) -> dict[str, Any] | None:
        """The folder itself says what it holds: it may be newer than the checkpoint."""
        kept = read_config(self.folder).get("run") if self.folder.exists() else None
        return kept if kept and kept["id"] == self.record["id"] else None

    def refresh(self) -> None:
        """Give the plain model the current or averaged weights. Running statistics are the main process's."""
        self.task.plain_model.load_state_dict(self.model.state_dict() | self.average.mean)
        broadcast([*self.model.buffers(), *self.task.plain_model.buffers()])

    def offer(self, step: int, scores: dict[str, float]) -> Any:
        """On the main process: write the plain model, unless a better one is there. Returns its score."""
        if self.kept and self.kept["judged_on"] not in (None, self.record["judged_on"]):
            former = self.folder.with_name(f"model-step-{self.kept['step']}")
            shutil.copytree(self.folder, former, dirs_exist_ok=True)
            say(f"The evaluation set changed, so the best model is chosen anew. The best so far is kept in {former}.")
            self.kept = None
        score = None
        if scores:
            say(f"step {step}: {describe_metrics(scores)}")
            score = scores[f"eval/{next(iter(self.task.evaluation.streams))}/{self.task.evaluation.metric}"]
            best = self.kept["score"] if self.kept else None
            if best is not None and math.isfinite(best) and not score <= best:
                return score
        self.kept = self.record | {"step": step, "score": score, "metrics": scores}
        write_model(self.folder, self.task.export(scores), self.kept)
        return score

    def summary(self) -> str:
        assert self.kept is not None
        scores = f": {describe_metrics(self.kept['metrics'])}" if self.kept["metrics"] else ""
        commands = self.task.next_steps.replace("{model}", shlex.quote(str(self.folder)))
        return f"Done. {self.folder} holds the model of step {self.kept['step']}{scores}.\nNext:\n{commands}"
