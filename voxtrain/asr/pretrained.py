"""Open transformers' CTC models, and write them back as transformers reads them. No code of theirs is run."""

import json
import tempfile
import warnings
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Tokenizer

from voxtrain.data.errors import UserError
from voxtrain.data.text import Vocabulary
from voxtrain.models.conformer import regularized
from voxtrain.models.pretrained import Parakeet, Pretrained, Wav2Vec

NETWORKS = {
    "wav2vec2": "Wav2Vec2ForCTC",
    "hubert": "HubertForCTC",
    "wavlm": "WavLMForCTC",
    "parakeet_ctc": "ParakeetForCTC",
}
UNSUPPORTED = "add_adapter", "conv_pos_batch_norm"  # these layers would mix padding into a clip
# Classes are named here, and not looked up from the folder, which could name code to fetch.
SAFELY = {"trust_remote_code": False, "local_files_only": True}


def open_pretrained(folder: Path, stated: dict[str, Any], dropout: float) -> tuple[Pretrained, Vocabulary | None]:
    """A network that was never trained on text has no vocabulary, and a new output layer."""
    kind = str(stated["model_type"])
    if kind not in NETWORKS:
        raise UserError(f"{folder} is a '{kind}' model. Of transformers' models, these open: {', '.join(NETWORKS)}.")
    if options := [option for option in UNSUPPORTED if stated.get(option)]:
        raise UserError(f"{folder} sets {options[0]}, which voxtrain does not support. Choose another model.")
    transformers.utils.logging.disable_progress_bar()
    transformers.utils.logging.set_verbosity_error()  # its report of missing weights is checked below
    warnings.filterwarnings("ignore", "Support for mismatched key_padding_mask")  # WavLM's own call to torch
    parakeet, maker = kind == "parakeet_ctc", getattr(transformers, NETWORKS[kind])
    config = maker.config_class.from_pretrained(folder, **SAFELY)
    if parakeet:
        config.encoder_config.update(regularized(dropout))
    else:  # masks are ours to lay, and a dropped layer would leave DDP waiting for its gradient
        rates = [f"{part}_dropout" for part in ("hidden", "activation", "attention", "feat_proj", "final")]
        config.update(dict.fromkeys(rates, dropout) | {"layerdrop": 0.0, "mask_time_prob": 0.0})
        config.update({"mask_feature_prob": 0.0, "vocab_size": config.vocab_size or 32})
    network, report = maker.from_pretrained(
        folder,
        config=config,
        dtype="float32",
        attn_implementation="eager" if kind == "wavlm" else "sdpa",
        weights_only=True,
        output_loading_info=True,
        **SAFELY,
    )
    if lacking := sorted(key for key in report["missing_keys"] if not key.startswith("lm_head.")):
        raise ValueError(f"it lacks {len(lacking)} weights, such as {lacking[0]}")
    if parakeet:
        model: Pretrained = Parakeet(network, transformers.ParakeetFeatureExtractor.from_pretrained(folder, **SAFELY))
        return model, Vocabulary.load(folder / "tokenizer.json", config.pad_token_id)
    model = Wav2Vec(network, transformers.Wav2Vec2FeatureExtractor.from_pretrained(folder, **SAFELY))
    return model, None if report["missing_keys"] else _characters(folder, config)


def _characters(folder: Path, config: Any) -> Vocabulary:
    settings = folder / "tokenizer_config.json"
    if settings.exists() and "Phoneme" in json.loads(settings.read_bytes()).get("tokenizer_class", ""):
        raise UserError(f"{folder} writes phonemes, not text. Choose another model.")
    theirs = transformers.Wav2Vec2CTCTokenizer.from_pretrained(folder, **SAFELY)
    silent = {theirs.pad_token, theirs.unk_token, theirs.bos_token, theirs.eos_token}
    letters: list[str | None] = []
    for token in theirs.convert_ids_to_tokens(list(range(config.vocab_size))):
        written = token.lower() if theirs.do_lower_case else token
        letters.append(" " if token == theirs.word_delimiter_token else None if token in silent else written)
    return Vocabulary.of_letters(letters, theirs.pad_token_id)


def their_files(model: Pretrained, vocabulary: Vocabulary) -> dict[str, Any]:
    """The config as a dictionary, and the feature extractor's and tokenizer's files."""
    with tempfile.TemporaryDirectory() as name:
        if isinstance(model, Parakeet):
            backend = Tokenizer.from_str(vocabulary.tokenizer.to_str())
            specials = {"pad_token": vocabulary.tokens[vocabulary.blank], "unk_token": backend.model.unk_token}
            tokenizer = transformers.ParakeetTokenizer(tokenizer_object=backend, **specials)
        else:
            space = "|" if "|" not in vocabulary.tokens else "<space>"
            tokens = ["<pad>", "<unk>", *(space if token == " " else token for token in vocabulary.tokens[2:])]
            (path := Path(name, "vocab.json")).write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
            tokenizer = transformers.Wav2Vec2CTCTokenizer(path, None, None, word_delimiter_token=space)
        tokenizer.save_pretrained(name)
        model.extractor.save_pretrained(name)
        files: dict[str, Any] = {path.name: path.read_bytes() for path in Path(name).iterdir()}
    config = json.loads(model.network.config.to_json_string())
    config |= {"pad_token_id": vocabulary.blank, "architectures": [type(model.network).__name__]}
    return files | {"config.json": config}
