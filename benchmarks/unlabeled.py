"""Plain CTC, UDA and the consistency loss at equal steps, with a quarter of a corpus's transcripts.

python -m benchmarks.unlabeled an4/train.jsonl an4/dev.jsonl
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from voxtrain.data.sources import open_corpus


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("dev")
    parser.add_argument("--steps", default="3000")
    parser.add_argument("--seeds", nargs="+", default=["0", "1"])
    arguments, more = parser.parse_known_args()
    rows = list(open_corpus(arguments.train).rows())
    with tempfile.TemporaryDirectory() as name:
        labeled, unlabeled = Path(name, "labeled.jsonl"), Path(name, "unlabeled.jsonl")
        labeled.write_text("".join(json.dumps({"audio": row.audio, "text": row.text}) + "\n" for row in rows[::4]))
        unlabeled.write_text("".join(json.dumps({"audio": row.audio}) + "\n" for n, row in enumerate(rows) if n % 4))
        methods = {
            "CTC": ["--loss.consistency", "0"],
            "UDA": ["--loss.consistency", "0", "--unlabeled_data", str(unlabeled)],
            "consistency": [],
        }
        for seed in arguments.seeds:
            for method, flags in methods.items():
                output, start = Path(name, f"{method}-{seed}"), time.perf_counter()
                command = [sys.executable, "-m", "train_asr", "--config", "asr_consistency", "--report_to", "none"]
                command += ["--train_data", str(labeled), "--eval_data", f"dev={arguments.dev}", "--seed", seed]
                command += [
                    "--max_steps",
                    arguments.steps,
                    "--eval_steps",
                    arguments.steps,
                    "--output_dir",
                    str(output),
                ]
                subprocess.run([*command, *flags, *more], check=True, capture_output=True)
                wer = json.loads((output / "metrics.jsonl").read_text().splitlines()[-1])["eval/dev/wer"]
                print(f"{method:12} seed {seed}: {wer:6.2%} WER in {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
