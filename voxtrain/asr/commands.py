"""`voxtrain transcribe` and `voxtrain evaluate` for a recogniser."""

import json
from argparse import Namespace

import torch

from voxtrain.asr.recognizer import Recognizer
from voxtrain.data.rows import Skip
from voxtrain.inference import one_pass
from voxtrain.terminal import audio_files, good_results, named_corpus, print_metrics, refuse_speaker_flags, require_all


def transcribe(model: Recognizer, arguments: Namespace) -> None:
    paths, results = audio_files(arguments.audio), []
    for path, text in good_results(paths, model.sample_rate, model.transcribe_batch):
        results.append({"path": path, "text": text})
        if not arguments.json:
            print(text if paths == arguments.audio[:1] else f"{path}\t{text}")
    if arguments.json:
        print(json.dumps(results, ensure_ascii=False))
    require_all(len(results), paths)


@torch.no_grad()
def evaluate(model: Recognizer, arguments: Namespace) -> None:
    from voxtrain.asr.scoring import error_rates, scoring_stream

    refuse_speaker_flags(arguments)
    stream, skipped = scoring_stream(named_corpus(arguments.data, arguments), model.sample_rate), list[Skip]()
    batches = one_pass(stream, arguments.max_unusable_share, skipped)
    results = [result for batch in batches for result in model.compare(batch)]
    counts = {"utterances": len(results), "words": sum(len(result["reference"].split()) for result in results)}
    print_metrics(error_rates(results) | counts, skipped, arguments.json)
