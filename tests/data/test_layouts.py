"""One corpus, written in every layout, gives the same rows."""

import csv
import io
import itertools
import json
import random
import sys
import tarfile
from pathlib import Path

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

from tests import hub
from tests.helpers import command, run, write_jsonl, write_parquet
from tests.server import serve_files
from voxtrain.data.audio import Decoder, probe
from voxtrain.data.corpus import Lane
from voxtrain.data.errors import UserError
from voxtrain.data.kaldi import decoded_file
from voxtrain.data.sources import open_corpus

TEXTS = ["NA", '"Quoted," she said', "2020-01-01", "null", "007 é", '"whole"']
SPEAKERS = ["007", "007", "007", "1e3", "1e3", "1e3"]
SOUNDS = [np.random.default_rng(n).integers(-9999, 9999, 1600 * (n + 1)).astype(np.int16) for n in range(6)]
IDS = [f"{speaker}-5-{n}" for n, speaker in enumerate(SPEAKERS)]
CLIPS = list(zip(IDS, SPEAKERS, TEXTS, SOUNDS, strict=True))
STARTS = np.cumsum([0] + [len(sound) for sound in SOUNDS]) / 16_000


def save(path, samples, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, 16_000, **options)
    return path


def text(path, lines, end="\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(line + end for line in lines).encode())
    return path


def records(folder, key="audio_filepath", inside="wav", absolute=False):
    paths = [save(folder / inside / f"{id}.wav", sound) for id, _, _, sound in CLIPS]
    paths = [str(path if absolute else path.relative_to(folder)) for path in paths]
    return [{key: path, "text": t, "speaker": s} for path, t, s in zip(paths, TEXTS, SPEAKERS, strict=True)]


def table(path, rows, **options):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, **options).writerows([[name.title() for name in rows[0]], *(row.values() for row in rows)])
    return path


def nemo(folder):
    return write_jsonl(folder / "m.jsonl", records(folder))


def nemo_offsets(folder):
    save(folder / "long.flac", np.concatenate(SOUNDS))
    rows = zip(records(folder), STARTS, np.diff(STARTS), strict=False)
    return write_jsonl(
        folder / "m.json", [r | {"audio_filepath": "long.flac", "offset": a, "duration": d} for r, a, d in rows]
    )


def kaldi_labels(folder):
    text(folder / "data/train/text", [f"{id} {words}" for id, _, words, _ in CLIPS])
    return text(folder / "data/train/utt2spk", [f"{id} {speaker}" for id, speaker, _, _ in CLIPS]).parent


def kaldi(folder):
    forms = [
        "{}",
        "flac -c -d -s {} |",
        "sox '{}' -r 16000 -t wav - |",
        "ffmpeg -v 8 -i {} -f wav - |",
        "cat {}|",
        "{}",
    ]
    entries = zip(IDS, forms, records(folder), strict=True)
    text(folder / "data/train/wav.scp", [f"{id} {form.format(row['audio_filepath'])}" for id, form, row in entries])
    return kaldi_labels(folder)


def kaldi_segments(folder):
    whole = np.concatenate(SOUNDS)
    save(folder / "call.sph", np.stack([whole[::-1], whole], 1), format="NIST")
    text(folder / "data/train/wav.scp", ["B /opt/kaldi/sph2pipe -f wav -p -c 2 call.sph |"])
    text(folder / "data/train/segments", [f"{id} B {STARTS[n]} {STARTS[n + 1]}" for n, id in enumerate(IDS)], "\r\n")
    return kaldi_labels(folder)


def librispeech(folder):
    for part in "train-clean-5", "test-clean":
        for speaker in set(SPEAKERS):
            own = [clip for clip in CLIPS if clip[1] == speaker]
            text(folder / part / speaker / f"5/{speaker}-5.trans.txt", [f"{id} {words}" for id, _, words, _ in own])
            for id, _, _, sound in own:
                save(folder / part / speaker / f"5/{id}.flac", sound)
    return folder


def ljspeech(folder):
    records(folder, inside="wavs")
    return text(folder / "metadata.csv", [f"{id}|{speaker}|{words}" for id, speaker, words, _ in CLIPS]).parent


def common_voice(folder):
    records(folder, inside="clips")
    lines = ["client_id\tpath\tsentence_id\tsentence\tup_votes"] + [
        f"{s}\t{id}.wav\tx\t{t}\t2" for id, s, t, _ in CLIPS
    ]
    for name, count in ("train", 7), ("dev", 2), ("validated", 3):
        text(folder / f"{name}.tsv", lines[:count])
    text(folder / "clip_durations.tsv", ["clip\tduration[ms]"])
    return folder


def voxceleb_beside_text(folder):
    for id, speaker, words, sound in CLIPS:
        text(save(folder / "dev/wav" / speaker / f"video/{id}.WAV", sound).with_suffix(".txt"), [words], "\r\n")
    return folder


def audiofolder(folder):
    for split, count in ("train", 6), ("test", 2):
        write_jsonl(folder / split / "metadata.jsonl", records(folder / split, "file_name")[:count])
    return folder


def audiofolder_csv(folder):
    return table(folder / "metadata.csv", records(folder, "file_name")).parent


def excel_on_windows(folder):
    return table(
        folder / "a.CSV", [r | {"path": r["path"].replace("/", "\\")} for r in records(folder, "path")], delimiter=";"
    )


def tsv(folder):
    return table(folder / "a.tsv", records(folder, "path"), delimiter="\t", lineterminator="\r")


def parquet(folder):
    return write_parquet(folder / "a.parquet", records(folder, absolute=True), 2)


def webdataset(folder):
    for shard in 0, 1:
        with tarfile.open(folder / f"a-{shard:02}.tar", "w") as tar:
            for id, speaker, words, sound in CLIPS[shard::2]:
                soundfile.write(flac := io.BytesIO(), sound, 16_000, format="FLAC")
                parts = {
                    "json": json.dumps({"speaker": speaker}).encode(),
                    "flac": flac.getvalue(),
                    "txt": words.encode(),
                }
                for suffix, content in parts.items():
                    (member := tarfile.TarInfo(f"./{id}.{suffix}")).size = len(content)
                    tar.addfile(member, io.BytesIO(content))
    return folder / "a-{00..01}.tar"


def webdataset_folder(folder):
    return webdataset(folder).parent


def save_to_disk(folder):
    rows = pq.read_table(parquet(folder))
    features = datasets.Features(
        audio=datasets.Audio(), text=datasets.Value("string"), speaker=datasets.Value("string")
    )
    whole = datasets.Dataset(rows.cast(features.arrow_schema))
    datasets.DatasetDict(train=whole, test=whole.select([0])).save_to_disk(folder / "saved")
    return folder / "saved"


def vctk(folder):
    for id, speaker, words, sound in CLIPS:
        save(folder / f"VCTK/wav48_silence_trimmed/{speaker}/{id}_mic1.flac", sound)
        text(folder / f"VCTK/txt/{speaker}/{id}.txt", [words])
    return folder


def audiofolder_with_one_list(folder):
    rows = records(folder, "file_name", "data/train") + records(folder, "file_name", "data/test")[:2]
    return table(folder / "metadata.csv", rows).parent


def folder_of_manifests(folder):
    for split, count in ("train", 6), ("test", 2):
        write_jsonl(folder / f"{split}_manifest.json", records(folder)[:count])
    return folder


def common_voice_from_a_spreadsheet(folder):
    records(folder / "en", inside="clips")
    rows = [{"client_id": speaker, "path": f"{id}.wav", "sentence": words} for id, speaker, words, _ in CLIPS]
    return table(folder / "en/train.csv", rows, delimiter=";").parent.parent


def starts_and_ends(folder):
    save(folder / "long.flac", np.concatenate(SOUNDS))
    spans = [
        {"path": "long.flac", "start": f"{a:.2f}".replace(".", ","), "end": b} for a, b in itertools.pairwise(STARTS)
    ]
    return table(
        folder / "a.csv", [row | span for row, span in zip(records(folder, "path"), spans, strict=True)], delimiter=";"
    )


def starts_and_ends_of_clips_that_are_cut(folder):
    spans = [{"start": a, "end": b} for a, b in itertools.pairwise(STARTS + 5)]
    return table(folder / "a.csv", [row | span for row, span in zip(records(folder, "path"), spans, strict=True)])


def speechbrain(folder):
    save(folder / "long.flac", np.concatenate(SOUNDS))
    spans = [
        {"wav": "long.flac", "start": round(16e3 * a), "stop": round(16e3 * b), "duration": b - a}
        for a, b in itertools.pairwise(STARTS)
    ]
    return table(folder / "a.csv", [row | span for row, span in zip(records(folder, "wav"), spans, strict=True)])


def packed(folder):
    command("pack", kaldi_segments(folder), folder / "packed", "--shard_mb", 0.02)
    return folder / "packed"


LAYOUTS = [nemo, nemo_offsets, kaldi, kaldi_segments, librispeech, ljspeech, common_voice, voxceleb_beside_text]
LAYOUTS += [
    audiofolder,
    audiofolder_csv,
    excel_on_windows,
    tsv,
    parquet,
    webdataset,
    webdataset_folder,
    save_to_disk,
    packed,
]
LAYOUTS += [vctk, audiofolder_with_one_list, folder_of_manifests, common_voice_from_a_spreadsheet, starts_and_ends]
LAYOUTS += [starts_and_ends_of_clips_that_are_cut, speechbrain]
EXPECTED = [(speaker, words, sound.tolist()) for _, speaker, words, sound in CLIPS]


def contents(name, **options):
    corpus = open_corpus(str(name), **options)
    rows = [
        row for lane in (0, 1) for block in corpus.blocks(Lane(lane, 2), np.random.default_rng(0)) for row in block()
    ]
    assert corpus.survey.rows == len(rows)
    found = [(row.speaker, row.text, (32768 * Decoder().read(probe(row, 16_000))).tolist()) for row in rows]
    return sorted(found, key=lambda row: len(row[2]))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_rows(tmp_path, layout):
    assert contents(layout(tmp_path)) == EXPECTED


@pytest.mark.parametrize("layout", [nemo, nemo_offsets, tsv, parquet, webdataset])
def test_so_does_each_over_http_even_when_the_server_stumbles(tmp_path, layout, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    name, rng = Path(layout(tmp_path)).name, random.Random(0)
    with serve_files(tmp_path) as server:
        assert contents(f"{server.url}/{name}") == EXPECTED
        server.fault = lambda *_: rng.choice([503, "drop", None, None, None, None, None])
        assert contents(f"{server.url}/{name}") == EXPECTED


def test_and_from_the_hub(tmp_path):
    packed(tmp_path / "me")
    with hub.serve(tmp_path) as env:
        code = "import datasets; datasets.config.USE_PARQUET_EXPORT = False; from tests.data.test_layouts import *;"
        code += "print([contents(n) == EXPECTED for n in ('me/packed:default:train', 'hf://datasets/me/packed')])"
        assert run([sys.executable, "-c", code], env=env).stdout == "[True, True]\n"


@pytest.mark.parametrize("layout", [nemo, kaldi, tsv])
def test_audio_root_finds_audio_that_lies_elsewhere(tmp_path, layout):
    name = layout(tmp_path)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "wav").rename(tmp_path / "elsewhere/wav")
    assert contents(name, audio_root=str(tmp_path / "elsewhere")) == EXPECTED


@pytest.mark.parametrize(
    ("layout", "rows"),
    [(common_voice, 1), (audiofolder, 2), (audiofolder_with_one_list, 2), (folder_of_manifests, 2), (save_to_disk, 1)],
)
def test_evaluation_takes_the_held_out_split(tmp_path, layout, rows):
    assert contents(layout(tmp_path), held_out=True) == EXPECTED[:rows]


@pytest.mark.parametrize(
    "entry",
    [
        "sox a.wav -t wav - speed 0.9 |",
        "sox a.wav b.wav -t wav - |",
        "sph2pipe -t 1:2 a.sph |",
        "ffmpeg -ss 3 -i a.m4a -f wav - |",
        "flac -cds a.flac; touch ran |",
        "cat $(touch ran) |",
        "cat a.wav | wav-reverberate - - |",
        "cat a.wav | cat b.wav |",
        "cat 'a.wav |",
        "|",
    ],
)
def test_a_command_that_does_more_than_decode_is_refused_and_not_run(tmp_path, entry, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (row,) = open_corpus(str(text(tmp_path / "wav.scp", [f"a {entry}"]))).rows()
    assert "write its output to a file" in row.problem and not (tmp_path / "ran").exists()


def test_a_pipeline_of_decoders_keeps_its_file_and_channel():
    assert decoded_file('sph2pipe -f wav -p -c 1 "a b.sph" | sox -t wav - -r 16k -t wav - |') == ("a b.sph", 0)
    assert decoded_file("ffmpeg -i a.m4a -map_channel 0.0.0 -f wav pipe:1 |") == ("a.m4a", 0)
    assert decoded_file("sox a.wav -t wav - remix 2 |") == ("a.wav", 1)


@pytest.mark.parametrize("size", [512, 1024, 3000, 9216])
def test_a_tar_file_that_was_cut_short_is_refused(tmp_path, size):
    webdataset(tmp_path)
    (tmp_path / "a-01.tar").write_bytes((tmp_path / "a-01.tar").read_bytes()[:size])
    with pytest.raises(UserError, match=r"a-01\.tar is not a whole tar file"):
        contents(tmp_path)


@pytest.mark.parametrize(
    "pattern",
    [
        "LibriTTS/{split}-clean-100/{speaker}/12/{n}.wav",
        "wav/{split}/{speaker}/{n}.wav",
        "data/{SPLIT}/DR{n}/{speaker}/SA1.WAV",
        "my_{split}_wav/wav/{speaker}/video/{n}.wav",
        "train_test_split/{split}/{speaker}/{n}.wav",
        "{speaker}/{split}/{n}.wav",
    ],
)
def test_splits_are_kept_apart_and_speakers_found_at_any_depth(tmp_path, pattern):
    for split, speakers in ("train", ["ann", "bob"]), ("test", ["cy", "di"]):
        for speaker, n in itertools.product(speakers, (1, 2)):
            save(tmp_path / pattern.format(split=split, SPLIT=split.upper(), speaker=speaker, n=n), SOUNDS[0])
    assert open_corpus(str(tmp_path)).survey.speakers == {"ann": 2, "bob": 2}
    assert open_corpus(str(tmp_path), held_out=True).survey.speakers == {"cy": 2, "di": 2}


def test_a_large_folder_beside_the_splits_does_not_merge_them(tmp_path):
    for name in "train/ann/1.wav", "test/bob/1.wav", *(f"extra/cy/{n}.wav" for n in range(5)):
        save(tmp_path / "corpus" / name, SOUNDS[0])
    assert open_corpus(str(tmp_path)).survey.speakers == {"ann": 1}


def test_with_no_training_split_the_user_chooses(tmp_path):
    for split in "dev", "test":
        save(tmp_path / f"vox1_{split}_wav/wav/{split}1/video/1.wav", SOUNDS[0])
    for held_out in False, True:
        with pytest.raises(UserError, match="has the splits dev, test"):
            open_corpus(str(tmp_path), held_out=held_out)
    assert open_corpus(f"{tmp_path}:dev").survey.rows == 1


def test_a_speaker_called_val_and_a_stray_file_change_nothing(tmp_path):
    for name in (
        "sample.wav",
        "wav/Val/a/1.wav",
        "wav/ann/a/1.wav",
        "wav/bob/x-train-y/1.wav",
        "wav/cy/1.wav",
        "wav/di/1.wav",
    ):
        save(tmp_path / name, SOUNDS[0])
    assert [row.speaker for row in open_corpus(str(tmp_path)).rows()] == [None, "Val", "ann", "bob", "cy", "di"]


def test_a_list_of_paths_alone_serves_for_noise(tmp_path):
    text(tmp_path / "a.csv", ["Path", *(row["audio_filepath"] for row in records(tmp_path))])
    assert [sound for *_, sound in contents(tmp_path / "a.csv")] == [sound for *_, sound in EXPECTED]


def test_pack_names_its_shards_after_the_split_that_it_read(tmp_path):
    with pytest.raises(SystemExit, match="DATA:SPLIT"):
        command("pack", common_voice(tmp_path / "cv"), tmp_path / "out", "--split", "test")
    command("pack", f"{tmp_path / 'cv'}:dev", tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["dev-00000-of-00001.parquet"]
