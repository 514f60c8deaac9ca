import os
import tempfile

# Before any library reads them: no test may reach a server that it did not start, or use the user's Hub or W&B.
_home = os.environ.setdefault("VOXTRAIN_TEST_HOME", tempfile.mkdtemp(prefix="voxtrain-tests-"))
os.environ.update(
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    WANDB_DATA_DIR=f"{_home}/wandb",
    WANDB_CACHE_DIR=f"{_home}/wandb",
    HF_HOME=f"{_home}/hf",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
)

import pytest  # noqa: E402
import torch  # noqa: E402

from tests.helpers import read_jsonl, write_jsonl  # noqa: E402
from voxtrain.data.demo import demo_corpus  # noqa: E402

torch.set_num_threads(1)  # two test processes share the machine


def pytest_collection_modifyitems(items):
    """The longest test starts first, so that the others run beside it."""
    items.sort(key=lambda item: not any(mark.args for mark in item.iter_markers("slow")))


@pytest.fixture(autouse=True)
def own_cores(request, worker_id):
    """A slow test keeps to its worker's half of the cores. Runs that each took all would spin on each other."""
    if worker_id == "master" or not request.node.get_closest_marker("slow") or not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[int(worker_id.removeprefix("gw")) % 2 :: 2] or cores)
    yield
    os.sched_setaffinity(0, cores)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def speech(tmp_path_factory):
    """A folder with `train.jsonl` (60 clips of 6 voices) and `dev.jsonl` (23 of 4 others), from the demo corpus."""
    folder, demo = tmp_path_factory.mktemp("speech"), demo_corpus()
    for split, picks in ("train", slice(0, 120, 2)), ("dev", slice(0, 69, 3)):
        rows = read_jsonl(demo / f"{split}.jsonl")[picks]
        write_jsonl(folder / f"{split}.jsonl", [r | {"audio_filepath": str(demo / r["audio_filepath"])} for r in rows])
    return folder
