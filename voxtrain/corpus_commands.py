"""`voxtrain inspect` and `voxtrain pack`."""

import json
import re
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from tqdm import tqdm

from voxtrain import storage
from voxtrain.data import packing
from voxtrain.data.corpus import Corpus
from voxtrain.data.errors import UserError, printable
from voxtrain.data.inspection import Contents
from voxtrain.data.remote import shown
from voxtrain.data.rows import Row
from voxtrain.data.tally import Tally
from voxtrain.terminal import named_corpus, report_left_out

LISTED = 20  # on screen; JSON has all


def _rows(corpus: Corpus) -> Iterable[Row]:
    return tqdm(corpus.rows(), total=corpus.survey.rows, unit="clip", disable=None, leave=False, delay=1)


def _some(names: list[str]) -> str:
    return f"{len(names):,}" + (f" ({', '.join(names[:5])}{', ...' * (len(names) > 5)})" if names else "")


def inspect(arguments: Namespace) -> None:
    corpus = named_corpus(arguments.data, arguments, held_out=False)
    others = [named_corpus(name, arguments) for name in arguments.eval_data]
    contents = Contents.of(_rows(corpus), arguments.quick)
    shared = {other.name: contents.shared_with(Contents.of(_rows(other), arguments.quick)) for other in others}
    found = contents.summary()
    if arguments.json:
        print(json.dumps(found | {"shared": shared}))
        return
    lines = [
        f"{corpus.name}: {found['utterances']:,} usable utterances, {found['seconds'] / 3600:,.2f} hours",
        f"Speakers:     {found['speakers']:,}; {found['without_speaker']:,} utterances name none",
        f"Transcribed:  {found['transcribed']:,}",
        "Lengths:      " + ", ".join(f"{name} {seconds:.2f} s" for name, seconds in found["lengths"].items()),
        "Sample rates: " + ", ".join(f"{rate:,} Hz × {count:,}" for rate, count in found["sample_rates"].items()),
        f"Alphabet:     {len(found['alphabet']):,} characters, {''.join(found['alphabet'])[:400]!r}",
        f"Repeated:     {found['repeated']:,} clips" + ("" if arguments.quick else f"; {found['silent']:,} are silent"),
        *(f"Shared with {n}: clips {_some(s['clips'])}, speakers {_some(s['speakers'])}" for n, s in shared.items()),
        f"Unusable:     {found['skipped']:,}"
        + f", of which --json lists more than these {LISTED}" * (found["skipped"] > LISTED),
        *(f"  {skip.where}: {skip.reason}" for skip in contents.skips[:LISTED]),
    ]
    print("\n".join(map(printable, lines)))


def pack(arguments: Namespace) -> None:
    folder = Path(arguments.output).expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{arguments.output} exists and is not an empty folder. Choose another.")
    if not re.fullmatch(r"\w+", arguments.split or "train") or not arguments.shard_mb > 0 or arguments.seed < 0:
        raise UserError("--split must be one word, --shard_mb above 0, and --seed not negative.")
    corpus = named_corpus(arguments.data, arguments, held_out=False)
    chosen = corpus.name.rpartition(":")[2]
    split = arguments.split or (chosen if ":" in corpus.name and re.fullmatch(r"\w+", chosen) else "train")
    if corpus.name != shown(arguments.data) and split != chosen:
        raise UserError(f"That would call the rows of {corpus.name} '{split}'. Name the split to read: DATA:SPLIT.")
    tally = Tally([corpus], arguments.max_unusable_share)
    tally.add([], [corpus.survey.rows])
    folder.parent.mkdir(parents=True, exist_ok=True)
    with storage.staged(folder) as partial:
        shape = split, 1e6 * arguments.shard_mb, arguments.seed
        rows, shards = packing.pack(_rows(corpus), partial, *shape, lambda skip: tally.add([skip], [0]))
    report_left_out(list(tally.skips.values()))
    result = {"path": arguments.output, "utterances": rows, "shards": shards, "skipped": len(tally.skips)}
    text = f"{arguments.output}: {rows:,} utterances in {shards:,} shard(s), {len(tally.skips):,} left out"
    print(json.dumps(result) if arguments.json else text)
