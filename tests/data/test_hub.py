import json
import shutil
import sys
import tarfile
from pathlib import Path

from tests.helpers import run, tones, write_jsonl, write_parquet
from tests.hub import serve

READ = """
import json, sys, datasets
datasets.config.USE_PARQUET_EXPORT = False  # that lives on another host
from voxtrain.data.errors import UserError
from voxtrain.data.feed import Feed
from voxtrain.data.sources import open_corpus
from voxtrain.data.stream import in_one_pass

def read(name, held_out):
    try:
        feed = Feed(in_one_pass(open_corpus(name, held_out=held_out), 16000, 25, lambda clip: clip), workers=2)
        return sorted([clip.row.text, clip.samples] for d in feed.deliveries(once=True) for clip in d.batch.clips)
    except UserError as error:
        return str(error)

print(json.dumps([read(*case) for case in json.loads(sys.argv[1])]))
"""


def test_hub_datasets_stream_by_id_config_and_split(tmp_path):
    clips, hub = tones(tmp_path / "clips", 9), tmp_path / "hub"
    write_parquet(hub / "me/tables/data/train-00000-of-00001.parquet", clips[:6], 2)
    write_parquet(hub / "me/tables/data/test-00000-of-00001.parquet", clips[6:])
    folder = shutil.copytree(tmp_path / "clips", hub / "me/folder")
    names = [Path(row["audio_filepath"]).name for row in clips]
    write_jsonl(folder / "metadata.jsonl", [{"file_name": name, "text": f"clip {n}"} for n, name in enumerate(names)])
    (hub / "me/tars").mkdir()
    with tarfile.open(hub / "me/tars/0.tar", "w") as tar:
        for n, row in enumerate(clips):
            (tmp_path / "text").write_text(row["text"])
            tar.add(row["audio_filepath"], f"{n}.wav")
            tar.add(tmp_path / "text", f"{n}.txt")

    cases = [("me/tables", False), ("me/tables", True), ("me/tables:default:test", False)]
    cases += [("me/folder", False), ("me/tars", False), ("me/absent", False)]
    with serve(hub) as env:
        *found, absent = json.loads(run([sys.executable, "-c", READ, json.dumps(cases)], env=env).stdout)
    rows = [[f"clip {n}", 1600 + n * 7 % 41 * 160] for n in range(9)]
    assert found == [rows[:6], rows[6:], rows[6:], rows, rows]
    assert "did not open as a Hub dataset" in absent
