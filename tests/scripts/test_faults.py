"""What a cluster does to a run. Each ends with the weights, and the log, of a run that nothing disturbed."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

import voxtrain
from tests.helpers import (
    BIN,
    ROOT,
    assert_same_weights,
    free_port,
    in_process,
    launch,
    launch_command,
    read_jsonl,
    run,
    write_jsonl,
    write_parquet,
)
from tests.server import serve_files
from voxtrain.data.errors import UserError

STEPS = 60
QUICK = ["--batch_seconds", 8, "--report_to", "none", "--logging_steps", 1, "--max_steps", STEPS, "--cpu_threads", 1]
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def flags(speech):
    return [*QUICK, "--train_data", speech / "train.jsonl", "--shuffle_window", 9, "--dataloader_num_workers", 1]


@pytest.fixture(scope="module")
def calm(flags, tmp_path_factory):
    """The undisturbed run on that many processes."""
    made = {}

    def folder(processes):
        if processes not in made:
            made[processes] = tmp_path_factory.mktemp("calm")
            launch("train_asr.py", *flags, "--save_steps", 20, "--output_dir", made[processes], processes=processes)
        return made[processes]

    return folder


def assert_undisturbed(output, calm):
    assert_same_weights(output / f"checkpoint-{STEPS}", calm / f"checkpoint-{STEPS}")
    assert_same_weights(output / "model", calm / "model")
    assert [row["step"] for row in read_jsonl(output / "metrics.jsonl")] == list(range(1, STEPS + 1))


@contextmanager
def started(command, log):
    """A launcher in a process group of its own. Nothing that it starts outlives the test."""
    with log.open("w") as file:
        options = {"stdout": file, "stderr": file, "stdin": subprocess.DEVNULL, "start_new_session": True}
        env = os.environ | {"PYTHONPATH": str(ROOT)}
        launcher = psutil.Popen([str(word) for word in command], cwd=ROOT, env=env, preexec_fn=hear_ctrl_c, **options)
    launcher.family = []
    try:
        yield launcher
    finally:
        with suppress(psutil.NoSuchProcess):
            launcher.family += launcher.children(recursive=True)
        for process in [launcher, *launcher.family]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def hear_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a test run in the background would hand down SIG_IGN


def reach(step, output, *launchers):
    while not ((output / "metrics.jsonl").exists() and f'"step": {step},' in (output / "metrics.jsonl").read_text()):
        assert all(launcher.poll() is None for launcher in launchers)
        time.sleep(0.005)
    for launcher in launchers:
        launcher.family = launcher.children(recursive=True)


def assert_all_exit(launcher):
    """The limit is only against a hang."""
    launcher.wait(180)
    for _ in range(1800):
        with suppress(psutil.NoSuchProcess):
            if not any(process.is_running() and process.status() != "zombie" for process in launcher.family):
                return
        time.sleep(0.1)
    raise AssertionError("a process outlived its launcher")


BLOWS = {
    "SIGTERM": lambda launcher: launcher.terminate(),
    "Ctrl-C": lambda launcher: os.killpg(launcher.pid, signal.SIGINT),
    "SIGTERM to all": lambda launcher: [process.terminate() for process in (*launcher.family, launcher)],
    "SIGTERM to one rank": lambda launcher: launcher.children()[-1].terminate(),
    "SIGKILL to the launcher": lambda launcher: launcher.kill(),
}


@pytest.mark.parametrize(
    ("blow", "processes"),
    [
        ("SIGTERM", 1),
        *(pytest.param(blow, 1, marks=slow) for blow in ("Ctrl-C", "SIGKILL to the launcher")),
        *(pytest.param(blow, 2, marks=slow) for blow in list(BLOWS)[1:]),
    ],
)
def test_a_run_that_is_told_to_stop_saves_its_step_and_leaves_no_process(flags, calm, tmp_path, blow, processes):
    output, words = tmp_path / "run", ["train_asr.py", *flags, "--output_dir", tmp_path / "run"]
    with started(launch_command(*words, processes=processes), tmp_path / "log") as launcher:
        reach(7, output, launcher)
        BLOWS[blow](launcher)
        assert_all_exit(launcher)
    last = read_jsonl(output / "metrics.jsonl")[-1]["step"]
    assert last < STEPS and [path.name for path in output.glob("checkpoint-*")] == [f"checkpoint-{last}"]
    assert launcher.returncode != 0
    launch(*words, processes=processes)
    assert_undisturbed(output, calm(processes))


@slow
@pytest.mark.parametrize("processes", [1, 2])
def test_ranks_exit_when_their_launcher_dies_while_they_start(flags, tmp_path, processes):
    command = launch_command("train_asr.py", *flags, "--output_dir", tmp_path / "run", processes=processes)
    with started(command, tmp_path / "log") as launcher:
        while len(launcher.family) < processes:
            time.sleep(0.05)
            launcher.family = [child for child in launcher.children() if "train_asr.py" in child.cmdline()[:3]]
        launcher.kill()
        assert_all_exit(launcher)
    assert not (tmp_path / "run").exists()


@slow
@pytest.mark.parametrize("victim", ["rank", "worker"])
def test_max_restarts_carries_on_when_a_process_dies(flags, calm, tmp_path, victim):
    command = launch_command("train_asr.py", *flags, "--save_steps", 10, "--output_dir", tmp_path / "run", processes=2)
    with started([*command[:2], "--max_restarts", 1, *command[2:]], tmp_path / "log") as launcher:
        reach(25, tmp_path / "run", launcher)
        rank = launcher.children()[-1]
        (rank if victim == "rank" else rank.children()[-1]).kill()
        assert_all_exit(launcher)
    assert launcher.returncode == 0 and "Resuming from" in (tmp_path / "log").read_text()
    assert_undisturbed(tmp_path / "run", calm(2))


@slow
def test_two_nodes_train_together_lose_one_and_resume(flags, calm, tmp_path):
    def node(rank, port):
        config = ["--config_file", "accelerate_configs/multi_node.yaml", "--num_processes", 2, "--gpu_ids=-1,-1"]
        place = ["--machine_rank", rank, "--main_process_ip", "127.0.0.1", "--main_process_port", port]
        script = ["train_asr.py", *flags, "--save_steps", 10, "--output_dir", tmp_path / "run", "--torch_compile=false"]
        return started([BIN / "accelerate", "launch", *config, *place, *script], tmp_path / f"log{rank}")

    with node(0, port := free_port()) as first, node(1, port) as second:
        reach(25, tmp_path / "run", first, second)
        for process in second, *second.family:
            process.kill()
        assert_all_exit(first)
    assert first.returncode != 0 and "Lost another process" in (tmp_path / "log0").read_text()
    with node(0, port := free_port()) as first, node(1, port) as second:
        assert (first.wait(600), second.wait(600)) == (0, 0)
    assert_undisturbed(tmp_path / "run", calm(2))


@slow
def test_a_run_goes_on_with_another_number_of_processes_and_says_so(flags, calm, tmp_path):
    shutil.rmtree(shutil.copytree(calm(2), tmp_path / "run") / "checkpoint-60")
    assert "start of a new epoch" in launch("train_asr.py", *flags, "--output_dir", tmp_path / "run").stdout
    assert [row["step"] for row in read_jsonl(tmp_path / "run/metrics.jsonl")] == list(range(1, STEPS + 1))


@pytest.mark.parametrize("damage", ["a flipped bit", "a lost file", "empty progress"])
def test_a_damaged_checkpoint_is_reported_and_the_one_before_it_is_used(flags, calm, tmp_path, capsys, damage):
    newest = shutil.copytree(calm(1), tmp_path / "run") / "checkpoint-60"
    if damage == "a flipped bit":
        content = bytearray((newest / "model.safetensors").read_bytes())
        content[-9] ^= 1
        (newest / "model.safetensors").write_bytes(content)
    elif damage == "a lost file":
        (newest / "optimizer.bin").unlink()
    else:
        (newest / "progress.json").write_text("")
    in_process("train_asr", *flags, "--output_dir", tmp_path / "run")
    assert "checkpoint-60 is not a whole checkpoint" in capsys.readouterr().out
    assert (tmp_path / "run/damaged-checkpoint-60").is_dir()
    assert_undisturbed(tmp_path / "run", calm(1))


def test_a_checkpoint_with_only_the_first_fields_of_format_1_resumes(flags, calm, tmp_path):
    shutil.rmtree(shutil.copytree(calm(1), tmp_path / "run") / "checkpoint-60")
    progress = json.loads((path := tmp_path / "run/checkpoint-40/progress.json").read_text())
    first = "run_id", "identity", "settings", "steps_per_epoch", "steps", "step", "feeds", "health", "format_version"
    progress["identity"] = {name: value for name, value in progress["identity"].items() if value is not None}
    path.write_text(json.dumps({key: progress[key] for key in first}))
    in_process("train_asr", *flags, "--output_dir", tmp_path / "run")
    assert_undisturbed(tmp_path / "run", calm(1))


@pytest.mark.parametrize(
    "file", ["model/model.safetensors", "checkpoint-60/optimizer.bin"], ids=["during the export", "during the save"]
)
def test_a_full_disk_leaves_the_last_checkpoint_and_model(flags, calm, tmp_path, file):
    output = shutil.copytree(calm(1), tmp_path / "run")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((output / file).stat().st_size - 5000, limits[1]))
    try:
        with pytest.raises(UserError, match="disk's space"):
            longer = ["--max_steps", 61, "--save_total_limit", 1, "--dataloader_num_workers", 0]
            in_process("train_asr", *flags, *longer, "--output_dir", output)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(path.name for path in output.glob("*checkpoint*")) == [f"checkpoint-{n}" for n in (20, 40, 60)]
    assert_same_weights(output / "checkpoint-60", calm(1) / "checkpoint-60")
    assert voxtrain.load(output).task == "asr"


@slow
@pytest.mark.parametrize("moment", [".checkpoint.partial", ".model.partial"])
def test_sigkill_in_the_middle_of_a_write_costs_only_steps(flags, calm, tmp_path, moment):
    code = (
        "import os, runpy, sys; from voxtrain import storage; sync, moment = storage._sync, sys.argv.pop(1);"
        f"ripe = lambda path: path.parent.name == moment and os.path.exists({str(tmp_path / 'checkpoint-20')!r});"
        "storage._sync = lambda path: os.kill(os.getpid(), 9) if ripe(path) else sync(path);"
        "runpy.run_path('train_asr.py', run_name='__main__')"
    )
    words = [*flags, "--save_steps", 20, "--output_dir", tmp_path]
    assert run([sys.executable, "-c", code, moment, *words], ok=False).returncode == -9
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-20"] and voxtrain.load(tmp_path)
    in_process("train_asr", *words)
    assert_undisturbed(tmp_path, calm(1))
    assert not list(tmp_path.glob(".*partial"))


def test_a_stop_during_the_last_evaluation_is_made_up_for(speech, tmp_path, monkeypatch):
    from voxtrain.asr.scoring import Examiner
    from voxtrain.stopping import Stopped

    words = ["--train_data", speech / "train.jsonl", "--eval_data", speech / "dev.jsonl", "--max_steps", 3]
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
    predict = Examiner.predict
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(Examiner, "predict", lambda *given: signal.raise_signal(signal.SIGTERM) or predict(*given))
        in_process("train_asr", *words, "--output_dir", tmp_path)
    for number, handler in handlers.items():
        signal.signal(number, handler)
    assert (tmp_path / "checkpoint-3").exists() and not (tmp_path / "model").exists()
    for _ in range(2):
        in_process("train_asr", *words, "--output_dir", tmp_path)
    (logged,) = read_jsonl(tmp_path / "metrics.jsonl")
    assert logged["step"] == 3 and "eval/dev/wer" in logged and voxtrain.load(tmp_path)


@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=slow)])
def test_a_lasting_outage_stops_the_run_with_a_checkpoint_and_no_bad_rows(speech, tmp_path, processes):
    write_parquet(tmp_path / "a.parquet", read_jsonl(speech / "train.jsonl"), 6)
    output, env = tmp_path / "run", {"VOXTRAIN_OUTAGE_SECONDS": "1"}
    with serve_files(tmp_path) as server:
        words = [*QUICK, "--train_data", f"{server.url}/a.parquet", "--shuffle_window", 9, "--output_dir"]
        begun = lambda: (output / "metrics.jsonl").exists() and '"step": 5,' in (output / "metrics.jsonl").read_text()  # noqa: E731
        server.fault = lambda *_: 503 if begun() else None
        said = launch("train_asr.py", *words, output, processes=processes, ok=False, env=env).stderr
        last = read_jsonl(output / "metrics.jsonl")[-1]["step"]
        assert "out of reach" in said and (output / f"checkpoint-{last}").exists()
        assert not (output / "skipped.jsonl").exists()
        server.fault = lambda *_: None
        for folder in output, tmp_path / "calm":
            launch("train_asr.py", *words, folder, processes=2) if processes == 2 else in_process(
                "train_asr", *words, folder
            )
    assert_undisturbed(output, tmp_path / "calm")


def test_too_many_unusable_rows_stop_the_run_with_a_checkpoint(speech, tmp_path):
    rows = read_jsonl(speech / "train.jsonl") + [{"audio_filepath": "gone.wav", "text": "a"}] * 6
    words = [*QUICK, "--train_data", write_jsonl(tmp_path / "m.jsonl", rows), "--shuffle_window", 3]
    with pytest.raises(UserError, match=r"rows of .* are unusable"):
        in_process("train_asr", *words, "--output_dir", tmp_path / "run")
    (checkpoint,) = (tmp_path / "run").glob("checkpoint-*")
    in_process("train_asr", *words, "--max_unusable_share", 0.2, "--output_dir", tmp_path / "run")
    assert checkpoint.name != f"checkpoint-{STEPS}"
    assert [row["step"] for row in read_jsonl(tmp_path / "run/metrics.jsonl")] == list(range(1, STEPS + 1))


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=slow)])
def test_sigterm_during_an_outage_saves_at_once_and_no_file_holds_the_signature(speech, tmp_path, workers):
    write_parquet(tmp_path / "a.parquet", read_jsonl(speech / "train.jsonl"), 6)
    output, refused = tmp_path / "run", []

    def fault(*_):
        if (output / "metrics.jsonl").exists() and '"step": 5,' in (output / "metrics.jsonl").read_text():
            refused.append(503)
            return 503

    with serve_files(tmp_path) as server:
        server.fault, data = fault, f"{server.url}/a.parquet?X-Amz-Signature=SECRET"
        words = [*QUICK, "--train_data", data, "--shuffle_window", 9, "--dataloader_num_workers", workers]
        with started(launch_command("train_asr.py", *words, "--output_dir", output), tmp_path / "log") as launcher:
            reach(5, output, launcher)
            while len(refused) < 8 and launcher.poll() is None:
                time.sleep(0.05)
            launcher.terminate()
            assert_all_exit(launcher)
    assert (output / f"checkpoint-{read_jsonl(output / 'metrics.jsonl')[-1]['step']}").exists()
    assert [path for path in tmp_path.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()] == []


@pytest.mark.parametrize("failing", ["init", "Image"])
def test_a_wandb_failure_does_not_stop_training(speech, tmp_path, monkeypatch, capsys, failing):
    import wandb

    monkeypatch.setattr(wandb, failing, lambda *_, **__: 1 / 0)
    words = ["--train_data", speech / "train.jsonl", "--max_steps", 4, "--watch_steps", 2, "--report_to", "wandb"]
    in_process("train_asr", *words, "--output_dir", tmp_path)
    wandb.teardown()
    assert "W&B failed" in capsys.readouterr().out and (tmp_path / "checkpoint-4").exists()


def test_one_of_several_processes_exits_tidily_but_before_a_teardown_that_would_abort():
    program = (
        "import atexit, os; from voxtrain.stopping import leave\n"
        "doomed = type('Doomed', (), {'__del__': lambda _, abort=os.abort: abort()})()\n"
        "atexit.register(print, 'closed'); leave(3)"
    )
    done = run([sys.executable, "-c", program], ok=False, env={"WORLD_SIZE": "2"})
    assert (done.returncode, done.stdout) == (3, "closed\n")
