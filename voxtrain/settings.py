"""The settings that all scripts share. A script's own settings extend these."""

import math
import os
import re
from dataclasses import asdict, dataclass, field, fields
from typing import Any, ClassVar, Literal

import yaml

from voxtrain.data.errors import UserError
from voxtrain.data.remote import shown
from voxtrain.models.features import AudioConfig


@dataclass
class Settings:
    """Settings of a run.

    Args:
        train_data: Corpora to train on. With none, the synthetic demo corpus is used.
        train_weights: Each corpus's share of the rows. With none, an epoch holds every row once.
        eval_data: Corpora to evaluate on, as DATA or NAME=DATA. The first one picks the best model.
        audio_column: Column of the audio, where its name is unusual.
        text_column: Column of the transcript, where its name is unusual.
        speaker_column: Column of the speaker, where its name is unusual.
        audio_root: Where the relative paths of lists start, if not at each list's own folder.
        min_seconds: Leave out training clips shorter than this.
        max_seconds: Leave out training clips longer than this.
        max_unusable_share: Stop when more than this share of a corpus's rows cannot be used.
        shuffle_window: Rows that each loader worker sorts into batches at a time.
        dataloader_num_workers: Loader workers of each process. By default none on a CPU, and up to 8 for a GPU.
        audio_cache_gb: Decode a corpus only once if this much temporary disk space holds it for all workers.
        output_dir: Where the run is kept; by default runs/TASK. Running the same command again resumes it.
        resume_from_checkpoint: Go on from this checkpoint folder, not from the newest one in output_dir.
        num_train_epochs: Length of the run, turned into steps from the size of the corpus.
        max_steps: Length of the run in optimizer steps. It overrides num_train_epochs.
        optim: The optimizer. "muon" costs more a step than AdamW, and needs far fewer steps.
        learning_rate: The peak learning rate.
        initial_learning_rate: The rate from which the warm-up starts.
        final_learning_rate: The rate at which the linear and cosine schedules end, and the plateau one's lowest.
        lr_scheduler_type: What follows the warm-up. "steps" divides the rate by ten at each of lr_drops.
        lr_drops: Shares of the run at which the "steps" schedule drops.
        plateau_patience: The "plateau" schedule cuts the rate after more evaluations than this with no new best.
        plateau_factor: What it multiplies the rate by.
        warmup_steps: Steps of linear warm-up or, if under 1, a share of the run.
        weight_decay: Weight decay, on matrices and filters only.
        adam_beta1: Adam's first beta, and the momentum of SGD.
        adam_beta2: Adam's second beta.
        max_grad_norm: Clip the gradient's norm to this; 0 turns clipping off.
        gradient_accumulation_steps: Batches in each optimizer step.
        average_share: Evaluate and keep the mean of the weights over this last share of the run.
        ema_decay: Above 0, evaluate and keep a moving average of the weights in place of that, with this decay.
        max_nonfinite_steps: Stop after this many steps in a row with a non-finite loss or gradient.
        mixed_precision: "auto" is the launcher's fp16 or bf16 if it names one, else the fastest native precision.
        torch_compile: Compile the model: true, false, or only on a "gpu". A launcher's --dynamo_backend means true.
        cpu_threads: Threads of each process. By default, processes that train on the CPU share out its cores.
        seed: Seed of every random choice.
        full_determinism: Use only deterministic GPU kernels, at some cost in speed. CPU runs always repeat.
        ddp_timeout: Seconds that a process waits for a silent one before it gives up.
        watch_steps: Steps between logs of each layer's weight and gradient norms and histograms; 0 logs none.
        logging_steps: Steps between logs.
        eval_steps: Steps between evaluations. The last step is always evaluated.
        save_steps: Steps between checkpoints. The last step is always saved.
        save_total_limit: Checkpoints to keep; 0 keeps all.
        report_to: Where logs go besides metrics.jsonl and plots/. W&B is offline unless you have a key.
        run_name: The run's name in W&B; by default, that of output_dir.
        log_audio: Attach a few of your evaluation recordings to the W&B table of samples.
        log_model: Log the finished model to W&B as an artifact.
        push_to_hub: Upload the finished model to the Hugging Face Hub.
        hub_model_id: Its repository there, as NAME or OWNER/NAME; by default, the name of output_dir.
        hub_private_repo: Whether that repository must be private.
    """

    task: ClassVar[str]

    train_data: list[str] = field(default_factory=list)
    train_weights: list[float] = field(default_factory=list)
    eval_data: list[str] = field(default_factory=list)
    audio_column: str | None = None
    text_column: str | None = None
    speaker_column: str | None = None
    audio_root: str | None = None
    min_seconds: float = 0.0
    max_seconds: float | None = None
    max_unusable_share: float = 0.05
    shuffle_window: int = 2048
    dataloader_num_workers: int | None = None
    audio_cache_gb: float = 0.0
    features: AudioConfig = field(default_factory=AudioConfig)

    output_dir: str | None = None
    resume_from_checkpoint: str | None = None
    num_train_epochs: float = 20.0
    max_steps: int | None = None

    optim: Literal["adamw", "adam", "sgd", "muon", "radam", "ranger", "novograd"] = "muon"
    learning_rate: float = 3e-3
    initial_learning_rate: float = 0.0
    final_learning_rate: float = 0.0
    lr_scheduler_type: Literal["cosine", "linear", "constant", "steps", "plateau"] = "cosine"
    lr_drops: list[float] = field(default_factory=lambda: [0.25, 0.5, 0.75])
    plateau_patience: int = 2
    plateau_factor: float = 0.5
    warmup_steps: float = 0.1
    weight_decay: float = 0.01
    adam_beta1: float = 0.9
    adam_beta2: float = 0.98
    max_grad_norm: float = 5.0
    gradient_accumulation_steps: int = 1
    average_share: float = 0.0
    ema_decay: float = 0.0
    max_nonfinite_steps: int = 10

    mixed_precision: Literal["auto", "no", "fp16", "bf16"] = "auto"
    torch_compile: bool | Literal["gpu"] | None = None
    cpu_threads: int | None = None
    seed: int = 0
    full_determinism: bool = False
    ddp_timeout: int = 1800

    watch_steps: int = 0
    logging_steps: int = 20
    eval_steps: int = 500
    save_steps: int = 500
    save_total_limit: int = 3
    report_to: Literal["wandb", "tensorboard", "none"] = "wandb"
    run_name: str | None = None
    log_audio: bool = False
    log_model: bool = False
    push_to_hub: bool = False
    hub_model_id: str | None = None
    hub_private_repo: bool = True

    def __post_init__(self) -> None:
        if self.output_dir is None:
            self.output_dir = f"runs/{self.task}" + ("" if self.train_data else "-demo")
        trial = "WANDB_SWEEP_ID" in os.environ and os.environ.get("WANDB_RUN_ID")
        if trial and os.path.basename(self.output_dir) != trial:  # or each trial of a sweep would resume the first
            self.output_dir = os.path.join(self.output_dir, trial)
        for name, value in flatten(self).items():
            numbers = [x for x in (value if isinstance(value, list) else [value]) if isinstance(x, int | float)]
            if not all(math.isfinite(number) and (number >= 0 or name.endswith("_snr")) for number in numbers):
                raise UserError(f"--{name} must be finite and not negative, but is {value}.")
        self.require_positive(
            "shuffle_window num_train_epochs max_steps gradient_accumulation_steps max_nonfinite_steps cpu_threads "
            "logging_steps eval_steps save_steps features.sample_rate features.mels features.window_ms features.hop_ms "
            "ddp_timeout plateau_factor"
        )
        if max(self.adam_beta1, self.adam_beta2, self.ema_decay, self.plateau_factor) >= 1:
            raise UserError("--adam_beta1, --adam_beta2, --ema_decay and --plateau_factor must be under 1.")
        if self.lr_scheduler_type == "plateau" and self.train_data and not self.eval_data:
            raise UserError("--lr_scheduler_type plateau follows the score of --eval_data, and there is none.")
        if self.log_model and self.report_to != "wandb":
            raise UserError("--log_model needs --report_to wandb.")
        if self.train_weights and (len(self.train_weights) != len(self.train_data) or 0 in self.train_weights):
            raise UserError("--train_weights needs one number above 0 for each corpus in --train_data.")

    def base_recipe(self) -> str | None:
        """A recipe whose values these settings call for as defaults, below any other recipe."""
        return None

    def unused(self) -> set[str]:
        """Flags that these settings leave without effect."""
        return set()

    @staticmethod
    def require_speeds(speeds: list[float]) -> None:
        if not speeds or not all(0.5 <= speed <= 2 for speed in speeds):
            raise UserError("--speeds must lie between 0.5 and 2. To keep clips as they are, give --speeds 1.")

    def require_positive(self, names: str) -> None:
        values = flatten(self)
        for name in names.split():
            if values.get(name) == 0:
                raise UserError(f"--{name} must be above 0.")

    @property
    def columns(self) -> dict[str, str]:
        chosen = {"audio": self.audio_column, "text": self.text_column, "speaker": self.speaker_column}
        return {role: column for role, column in chosen.items() if column}


class _Dumper(yaml.SafeDumper):
    """Also quotes text such as 1e3, which recipes read as a number."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[\d._]+[eE][-+]?\d+$"), list("-+.0123456789")
)


def without_secrets(value: Any) -> Any:
    """Settings as they may be written down: a URL loses its password and its signature."""
    if isinstance(value, dict):
        return {name: without_secrets(item) for name, item in value.items()}
    if isinstance(value, list):
        return [without_secrets(item) for item in value]
    return shown(value) if isinstance(value, str) else value


def as_recipe(settings: Settings) -> str:
    values = without_secrets(asdict(settings)) | {"resume_from_checkpoint": None}
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def shareable(settings: Settings) -> dict[str, object]:
    """For a model that others may get: numbers and choices. Free text may name files, people or customers."""
    texts = {f.name for f in fields(settings) if f.type in (str, str | None, list[str])}
    unused = texts | settings.unused()
    return {name: value for name, value in flatten(settings).items() if name not in unused and value is not None}


def flatten(settings: object, prefix: str = "") -> dict[str, object]:
    """Values by the name of their flag."""
    flat: dict[str, object] = {}
    for name, value in vars(settings).items():
        nested = hasattr(value, "__dataclass_fields__")
        flat |= flatten(value, f"{prefix}{name}.") if nested else {prefix + name: value}
    return flat
