"""Tiny, untrained models of transformers', saved as those on the Hub are."""

import json

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

LETTERS = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ETAONIHSRDLUMWCFGYPBV'"]
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
WAVEFORM = SMALL | {"conv_dim": [16] * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
KINDS = {
    "wav2vec2": ("Wav2Vec2ForCTC", {}),
    "wav2vec2-large": ("Wav2Vec2ForCTC", {"feat_extract_norm": "layer", "do_stable_layer_norm": True}),
    "hubert": ("HubertForCTC", {}),
    "wavlm": ("WavLMForCTC", {}),
    "parakeet": ("ParakeetForCTC", {}),
    "untaught": ("Wav2Vec2Model", {}),
}


def save_pretrained(folder, kind):
    torch.manual_seed(0)
    name, options = KINDS[kind]
    maker = getattr(transformers, name)
    if kind == "parakeet":
        pieces = ["<unk>", "▁", *"etaonihsrdlumwcfgypbv", "▁t", "he", "▁the"]
        tokenizer = Tokenizer(
            models.BPE({p: n for n, p in enumerate(pieces)}, [("▁", "t"), ("h", "e"), ("▁t", "he")], unk_token="<unk>")
        )
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        transformers.ParakeetTokenizer(
            tokenizer_object=tokenizer, unk_token="<unk>", pad_token="<pad>"
        ).save_pretrained(folder)
        transformers.ParakeetFeatureExtractor().save_pretrained(folder)
        encoder = SMALL | {"subsampling_conv_channels": 8, "subsampling_factor": 4, "initializer_range": 0.2}
        config = maker.config_class(vocab_size=len(pieces) + 1, pad_token_id=len(pieces), encoder_config=encoder)
    else:
        transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
        if kind != "untaught":
            (folder / "vocab.json").write_text(json.dumps({letter: n for n, letter in enumerate(LETTERS)}))
            transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json").save_pretrained(folder)
        config = maker.config_class(vocab_size=len(LETTERS), **WAVEFORM, **options)
    network = maker(config).eval()
    if kind != "untaught":  # the pipeline would spell these out, and a trained model does not emit them
        head = network.ctc_head if kind == "parakeet" else network.lm_head
        head.bias.data[[0] if kind == "parakeet" else [1, 2, 3]] = -50
    network.save_pretrained(folder)
    return network
