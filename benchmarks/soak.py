"""Kill training runs at random moments, and check that each still ends with an undisturbed run's weights.

python -m benchmarks.soak
"""

import argparse
import itertools
import json
import os
import random
import signal
import socket
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from voxtrain.data.demo import demo_corpus

ROOT, STEPS = Path(__file__).parent.parent, 60
SCRIPTS = {
    "asr": "--batch_seconds 10 --dropout 0.1 --ema_decay 0.9",
    "speaker": "--per_device_train_batch_size 8 --channels 64 --average_share 0.5",
    "ge2e": "--speakers_per_batch 4 --utterances_per_speaker 2 --channels 64",
    "tts": "--batch_seconds 6 --network.width 64",
}
BLOWS = "SIGKILL to all", "SIGKILL to one", "SIGKILL to the launcher", "SIGTERM", "Ctrl-C"


def start(task: str, processes: int, data: Path, output: Path) -> psutil.Popen:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        two = ["--config_file", "accelerate_configs/multi_cpu.yaml", "--main_process_port", str(probe.getsockname()[1])]
    command = [str(Path(sys.executable).with_name("accelerate")), "launch", *two * (processes == 2), f"train_{task}.py"]
    command += f"{SCRIPTS[task]} --max_steps {STEPS} --save_steps 3 --logging_steps 1 --eval_steps 25".split()
    command += ["--shuffle_window", "20", "--dataloader_num_workers", "1", "--report_to", "none", "--cpu_threads", "1"]
    command += ["--train_data", str(data / "train.jsonl"), "--eval_data", str(data / "dev.jsonl")]
    with output.with_suffix(".log").open("a") as log:
        return psutil.Popen(
            [*command, "--output_dir", str(output)], cwd=ROOT, stdout=log, stderr=log, start_new_session=True
        )


def steps_logged(output: Path) -> list[int]:
    with suppress(OSError, ValueError):
        return [json.loads(line)["step"] for line in (output / "metrics.jsonl").read_text().splitlines()]
    return []


def strike(launcher: psutil.Popen, output: Path, rng: random.Random) -> str:
    """One blow in five falls during the start, and the rest within a few steps of where the run had got to."""
    if rng.random() < 0.2:
        time.sleep(rng.uniform(1, 7))
    else:
        step = max(steps_logged(output), default=0) + rng.randint(1, 10)
        while launcher.poll() is None and step not in steps_logged(output):
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 0.15))
    if launcher.poll() is not None:
        sys.exit(f"The run ended by itself:\n{output.with_suffix('.log').read_text()[-3000:]}")
    family, blow = [launcher, *launcher.children(recursive=True)], rng.choice(BLOWS)
    with suppress(psutil.NoSuchProcess):
        if blow == "Ctrl-C":
            os.killpg(launcher.pid, signal.SIGINT)
        elif blow == "SIGTERM":
            launcher.terminate()
        else:
            for victim in family if "all" in blow else [launcher if "launcher" in blow else rng.choice(family)]:
                victim.kill()
    for _ in range(1200):
        with suppress(psutil.NoSuchProcess):
            if not any(process.is_running() and process.status() != "zombie" for process in family):
                return blow
        time.sleep(0.1)
    sys.exit(f"{blow} left processes alive for two minutes.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=32)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # in the background, children would inherit SIG_IGN
    rng, runs, failed = random.Random(arguments.seed), list(itertools.product(SCRIPTS, (1, 2))), False
    with tempfile.TemporaryDirectory() as name:
        data = Path(name)
        for split, count in ("train", 160), ("dev", 24):
            rows = map(json.loads, (demo_corpus() / f"{split}.jsonl").read_text().splitlines()[: 2 * count : 2])
            rows = (row | {"audio_filepath": str(demo_corpus() / row["audio_filepath"])} for row in rows)  # type: ignore[assignment]
            (data / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        for number, (task, processes) in enumerate(runs):
            calm, hit = data / f"calm-{number}", data / f"hit-{number}"
            kills = range(number, arguments.kills, len(runs))
            blows = Counter(strike(start(task, processes, data, hit), hit, rng) for _ in kills)
            ended = [start(task, processes, data, output).wait() for output in (calm, hit)] == [0, 0]
            files = f"checkpoint-{STEPS}/model.safetensors", "model/model.safetensors"
            same = ended and all((calm / file).read_bytes() == (hit / file).read_bytes() for file in files)
            once = steps_logged(hit) == list(range(1, STEPS + 1))
            print(
                f"{task:8} × {processes}: same weights {same}, each step once {once}, after {dict(blows)}", flush=True
            )
            failed |= not (same and once)
    sys.exit(failed)


if __name__ == "__main__":
    main()
