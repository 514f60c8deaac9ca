"""Write Debian's festvox-ru as two manifests, with its phone labels as tokens and its boundaries as the reference."""

import argparse
import json
from itertools import pairwise
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a new folder for train.jsonl and dev.jsonl")
    parser.add_argument("--voice", type=Path, default=Path("/usr/share/festival/voices/russian/msu_ru_nsh_clunits"))
    arguments = parser.parse_args()
    manifests = {"train": "", "dev": ""}
    for number, labels in enumerate(sorted((arguments.voice / "lab").glob("*.lab"))):
        ends, _, phones = zip(*(line.split() for line in labels.read_text().splitlines()[1:]), strict=True)
        audio = arguments.voice.absolute() / "wav" / f"{labels.stem}.wav"
        row: dict[str, object] = {"audio_filepath": str(audio), "text": " ".join(phones)}
        if held_out := number % 15 == 0:  # training never sees a boundary
            row["durations"] = [round(end - start, 5) for start, end in pairwise([0.0, *map(float, ends)])]
        manifests["dev" if held_out else "train"] += json.dumps(row) + "\n"
    arguments.output.mkdir()
    for split, rows in manifests.items():
        (arguments.output / f"{split}.jsonl").write_text(rows)


if __name__ == "__main__":
    main()
