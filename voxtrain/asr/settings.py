"""The flags of train_asr.py."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from voxtrain.data.errors import UserError
from voxtrain.data.text import Normalizer
from voxtrain.model_folder import find_model, read_config
from voxtrain.models.conformer import ConformerSize
from voxtrain.models.ctc_losses import LossConfig
from voxtrain.models.features import FeatureConfig
from voxtrain.models.masking import MaskConfig
from voxtrain.models.quartznet import Size
from voxtrain.settings import Settings


@dataclass
class AsrSettings(Settings):
    """Train a speech recogniser.

    Args:
        model: A size of QuartzNet or of FastConformer.
        dropout: Dropout inside the network.
        init_from: Fine-tune this recogniser, ours or transformers'. Its network, features and vocabulary are kept.
        freeze_layers: With --init_from, fix this many of the lowest blocks, and all below them.
        new_vocabulary: With --init_from, learn the vocabulary anew, as for another language.
        batch_seconds: Seconds of audio, padding included, in a batch of one process.
        word_pieces: Learn a byte-pair vocabulary of up to this many tokens; 0 means characters.
        normalizer: "basic" lowers case and drops punctuation; "none" keeps both. By default --init_from's, or "basic".
        unlabeled_data: Corpora whose transcripts are not used. Each step also trains on a batch of these, by UDA.
        speeds: Each time that a clip is read, it is played at one of these speeds.
        masks_warmup: Share of the run over which the masks grow from nothing to their full size.
    """

    task: ClassVar[str] = "asr"

    features: FeatureConfig = field(default_factory=FeatureConfig)
    model: Literal[Size, ConformerSize] = "small"
    dropout: float = 0.0
    init_from: str | None = None
    freeze_layers: int = 0
    new_vocabulary: bool = False
    batch_seconds: float = 40.0
    word_pieces: int = 256
    normalizer: Normalizer | None = None
    loss: LossConfig = field(default_factory=LossConfig)
    unlabeled_data: list[str] = field(default_factory=list)
    speeds: list[float] = field(default_factory=lambda: [0.9, 1.0, 1.1])
    masks: MaskConfig = field(default_factory=MaskConfig)
    masks_warmup: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("batch_seconds loss.uda_temperature loss.focal_alpha")
        self.require_speeds(self.speeds)
        if self.dropout > 0.9:
            raise UserError("--dropout must be at most 0.9.")
        if (self.freeze_layers or self.new_vocabulary) and not self.init_from:
            raise UserError("--freeze_layers and --new_vocabulary need --init_from.")

    def unused(self) -> set[str]:
        if not self.init_from:
            return set()
        features = [f"features.{name}" for name in vars(self.features) if self.base_recipe()]
        return {"model", *features, *([] if self.new_vocabulary and not features else ["word_pieces"])}

    def base_recipe(self) -> str | None:
        """The rate and optimizer that suit a new network would wipe out one of transformers' pretrained ones."""
        return "asr_finetune" if self.init_from and "model_type" in read_config(find_model(self.init_from)) else None
