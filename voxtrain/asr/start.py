"""The recogniser that a run starts from: a new one, or a trained one with room for new characters."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import chain

from voxtrain.asr.recognizer import Recognizer
from voxtrain.asr.settings import AsrSettings
from voxtrain.data.corpus import Corpus, usable_texts
from voxtrain.data.errors import UserError
from voxtrain.data.text import Normalizer, Vocabulary, normalize
from voxtrain.inference import open_model
from voxtrain.models.conformer import CONFORMERS, ConformerLayout
from voxtrain.models.ctc import CtcConfig, CtcModel
from voxtrain.models.pretrained import Pretrained, Wav2Vec
from voxtrain.models.quartznet import LAYOUTS, Layout
from voxtrain.processes import say


def _texts(corpora: Sequence[Corpus], normalizer: Normalizer) -> Iterator[str]:
    return (normalize(text, normalizer) for text in usable_texts(corpora))


def _learn(texts: Iterator[str], pieces: int) -> Vocabulary:
    return Vocabulary.of_pieces(texts, pieces) if pieces else Vocabulary.of_characters(texts)


def starting_recognizer(settings: AsrSettings, corpora: Sequence[Corpus]) -> Recognizer:
    """What `--init_from` decides goes into `settings`."""
    if settings.init_from:
        return _adapted(settings, settings.init_from, corpora)
    normalizer = settings.normalizer = settings.normalizer or "basic"
    vocabulary = _learn(_texts(corpora, normalizer), settings.word_pieces)
    layout = dict[str, Layout | ConformerLayout](chain(LAYOUTS.items(), CONFORMERS.items()))[settings.model]
    if settings.model in CONFORMERS and settings.features.mels % layout.stride:
        raise UserError(f"--model {settings.model} needs --features.mels to be a multiple of {layout.stride}.")
    model = CtcModel(CtcConfig(settings.features, layout, len(vocabulary.tokens)), settings.dropout)
    return Recognizer(model, vocabulary, normalizer)


def _adapted(settings: AsrSettings, name: str, corpora: Sequence[Corpus]) -> Recognizer:
    old: Recognizer = open_model(name, "cpu", "asr", dropout=settings.dropout, untaught=True)
    model, known = old.model, old.vocabulary
    normalizer = settings.normalizer = settings.normalizer or old.normalizer
    own = model.config.features if isinstance(model, CtcModel) else None
    settings.features = own or replace(settings.features, sample_rate=model.sample_rate)

    texts = _texts(corpora, normalizer)
    if isinstance(model, Wav2Vec):  # its tokenizer takes only characters, and these take the case of the transcripts
        met = "".join(Vocabulary.of_characters(texts).spellings)
        unmet = "".join(letter for letter in known.spellings if letter.lower() not in met.lower())
        kept = "" if settings.new_vocabulary else unmet.lower() if met.islower() else unmet
        vocabulary = Vocabulary.of_characters([" ", met, kept])
    elif settings.new_vocabulary:
        vocabulary = _learn(texts, settings.word_pieces)
    else:
        vocabulary = known.extended(texts)
    sources = vocabulary.ids_in(known)
    model.rewire_head(sources)

    blocks = len(model.stages()) - 2
    if settings.freeze_layers > blocks:
        raise UserError(f"--freeze_layers is {settings.freeze_layers}, and {name} has only {blocks} blocks.")
    if settings.freeze_layers:
        model.freeze(settings.freeze_layers)
    new = sum(source is None for source, text in zip(sources, vocabulary.spellings, strict=True) if text)
    say(
        f"Starting from {name}, with its network and features. {settings.freeze_layers} of its {blocks} blocks are "
        f"frozen, and {new} token(s) are new."
    )
    return Recognizer(model.train(), vocabulary, normalizer)


def identity(settings: AsrSettings, recognizer: Recognizer) -> dict[str, object]:
    """What a resumed run may not change."""
    model = recognizer.model
    if isinstance(model, Pretrained):
        shape = {"type": model.network.config.model_type, "parameters": sum(p.numel() for p in model.parameters())}
    else:
        assert isinstance(model, CtcModel)
        parts = {name: value for name, value in asdict(model.config.layout).items() if value}
        shape = {"size": None if settings.init_from else settings.model, **parts}
    return {
        "--model": shape,
        "--freeze_layers": settings.freeze_layers or None,
        "--word_pieces": settings.word_pieces,
        "--normalizer": settings.normalizer,
        "alphabet": " ".join(recognizer.vocabulary.tokens[2:]),
    }
