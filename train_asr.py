"""Train a CTC speech recogniser: QuartzNet or FastConformer from scratch, or a pretrained model further.

    accelerate launch train_asr.py        # on the synthetic demo corpus
    accelerate launch train_asr.py --config recipes/asr_small.yaml \\
        --train_data train.jsonl --eval_data dev=dev.jsonl --output_dir runs/asr
    accelerate launch train_asr.py --init_from facebook/wav2vec2-base-960h --train_data train.jsonl

The flags are in voxtrain/asr/settings.py, and the loss is in voxtrain/asr/objective.py.
"""

import copy
from dataclasses import replace

from voxtrain.asr.objective import Objective, only_blanks
from voxtrain.asr.scoring import Examiner, describe_unknown, error_rates
from voxtrain.asr.settings import AsrSettings
from voxtrain.asr.start import identity, starting_recognizer
from voxtrain.asr.targets import Targets
from voxtrain.corpora import example_data, open_corpora, open_named, training_stream
from voxtrain.data.batching import by_seconds
from voxtrain.loop import train
from voxtrain.optimization import make_optimizer
from voxtrain.processes import make_accelerator, say
from voxtrain.script import run
from voxtrain.task import Evaluation, Report, Task


def main(settings: AsrSettings) -> None:
    accelerator = make_accelerator(settings)

    corpora = open_corpora(settings)
    recognizer = starting_recognizer(settings, corpora.train)
    targets = Targets(recognizer, settings.speeds)
    stream = training_stream(
        settings, corpora, targets.labeled, lambda clips, _: by_seconds(clips, settings.batch_seconds)
    )
    unlabeled = None
    if settings.unlabeled_data:
        audio = [open_named(name, settings) for name in settings.unlabeled_data]
        unlabeled = replace(stream, corpora=audio, prepare=targets.unlabeled, weights=None, seed=settings.seed + 1)

    model = copy.deepcopy(recognizer.model.to(accelerator.device))
    model, optimizer = accelerator.prepare(model, make_optimizer(model, settings))

    examiner = Examiner(recognizer)
    for name, corpus in corpora.evaluation.items():
        if unknown := examiner.unknown_characters(corpus.texts()):
            say(describe_unknown(name, unknown))
    evaluation = Evaluation(
        streams={name: examiner.stream(corpus) for name, corpus in corpora.evaluation.items()},
        predict=examiner.predict,
        assemble=examiner.assemble,
        score=lambda _, results: Report(error_rates(results)),
        metric="wer",
        sample_columns=("reference", "hypothesis"),
    )
    data, clips = example_data(corpora)
    task = Task(
        stream=stream,
        unlabeled=unlabeled,
        loss=Objective(settings, model, recognizer),
        count=lambda batch: sum(len(clip.tokens) for clip in batch.clips),
        plain_model=recognizer.model,
        evaluation=evaluation,
        export=lambda _: recognizer.files(),
        identity=identity(settings, recognizer),
        diagnose=only_blanks,
        next_steps=f"  voxtrain transcribe {{model}} {clips[0]}\n  voxtrain evaluate {{model}} {data}",
    )
    train(accelerator, settings, model, optimizer, task)


if __name__ == "__main__":
    run(main, AsrSettings)
