import json
import random
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import soundfile
import torch

from tests.helpers import CORPORA, needs_recordings, read_jsonl, tones, write_jsonl, write_parquet
from voxtrain.data import corpus as corpus_module
from voxtrain.data.audio import CachingDecoder, Decoder, probe
from voxtrain.data.batching import by_seconds, load_batch, padded_length
from voxtrain.data.corpus import Lane
from voxtrain.data.errors import UserError
from voxtrain.data.feed import Feed
from voxtrain.data.rows import Row
from voxtrain.data.sources import open_corpus
from voxtrain.data.stream import Stream
from voxtrain.data.tally import Tally


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return tones(tmp_path_factory.mktemp("clips"), 60)


def make_stream(names, **options):
    corpora = [open_corpus(name) for name in names]
    return Stream(corpora, 16_000, lambda clip, _: clip, lambda clips, _: by_seconds(clips, 1.5), **options)


def random_corpora(rng, folder, clips):
    """The clips dealt out to one to three corpora of random layouts."""
    cuts, names = [0, *sorted(rng.sample(range(1, len(clips)), rng.randint(0, 2))), len(clips)], []
    for n, rows in enumerate(clips[a:b] for a, b in zip(cuts, cuts[1:], strict=False)):  # noqa: RUF007
        if rng.random() < 0.5:
            names.append(write_jsonl(folder / f"{n}.jsonl", rows))
            continue
        cut = rng.randrange(len(rows))
        for part, some in enumerate(filter(None, [rows[:cut], rows[cut:]])):
            write_parquet(folder / str(n) / f"{part}.parquet", some, rng.choice([None, 2, 7]))
        names.append(str(folder / str(n)))
    return names


def texts(deliveries):
    return [[clip.row.text for clip in delivery.batch.clips] for delivery in deliveries]


@pytest.mark.parametrize("seed", range(12))
def test_lanes_share_out_every_row_once_an_epoch(tmp_path, clips, seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(corpus_module, "BLOCK_ROWS", 5)
    clips, lanes = clips[: rng.choice([4, 60])], rng.randint(1, 6)
    stream = make_stream(random_corpora(rng, tmp_path, clips), window=rng.choice([3, 16, 100]), seed=seed)
    seen = [Counter(), Counter()]
    for lane in range(lanes):
        for batch, position, _ in stream.deliveries(Lane(lane, lanes), stream.start, Decoder()):
            if (epoch := position.cursors[0].epoch) >= 2:
                break
            seen[epoch].update(clip.row.text for clip in batch.clips)
    assert seen[0] == seen[1] == Counter(row["text"] for row in clips)


@pytest.mark.parametrize("seed", range(10))
def test_a_feed_resumes_exactly_from_any_batch(tmp_path, clips, seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(corpus_module, "BLOCK_ROWS", 5)
    names, workers = random_corpora(rng, tmp_path, clips), rng.choice([0, 0, 2])
    weights = [rng.uniform(1, 3) for _ in names] if seed % 2 else None
    stream, stop = make_stream(names, window=rng.choice([7, 100]), weights=weights), rng.randint(1, 45)
    feed = Feed(stream, workers=workers)
    deliveries = feed.deliveries()
    list(islice(deliveries, stop))
    resumed = Feed(stream, workers=workers)
    assert resumed.restore(json.loads(json.dumps([feed.state()])), same_plan=True) is None
    assert texts(islice(resumed.deliveries(), 25)) == texts(islice(deliveries, 25))


def test_a_listing_is_shuffled_whole_and_anew_each_epoch(tmp_path, clips):
    stream = make_stream([write_jsonl(tmp_path / "m.jsonl", clips)], window=10)
    first = {0: set(), 6: set()}
    for batch, position, _ in islice(Feed(stream).deliveries(), 40):
        first.get(position.window, set()).update(int(clip.row.text.split()[1]) for clip in batch.clips)
    assert max(first[0]) - min(first[0]) > 30
    assert len(first[0]) == len(first[6]) == 10 and first[0] != first[6]


def test_weights_set_each_corpus_share_of_the_rows(tmp_path, clips):
    names = [write_jsonl(tmp_path / "a.jsonl", clips[:5]), write_jsonl(tmp_path / "b.jsonl", clips[5:])]
    deliveries = islice(Feed(make_stream(names, weights=[3, 1], window=20)).deliveries(), 100)
    corpora = [clip.row.corpus for delivery in deliveries for clip in delivery.batch.clips]
    assert corpora.count(0) / len(corpora) == pytest.approx(0.75, abs=0.03)


def test_batches_fit_their_seconds_and_are_zero_past_each_length(tmp_path, clips):
    for batch, _, _ in Feed(make_stream([write_jsonl(tmp_path / "m.jsonl", clips)])).deliveries(once=True):
        assert batch.audio.numel() <= 1.5 * 16_000
        for audio, length in zip(batch.audio, batch.lengths, strict=True):
            assert audio[length - 20 : length].any() and not audio[length:].any()


def test_threads_decode_the_batch_that_one_does(clips, tmp_path, monkeypatch):
    soundfile.write(tmp_path / "nan.wav", np.full(900, np.nan), 16_000, "FLOAT")
    paths = [clip["audio_filepath"] for clip in clips]
    paths.insert(7, str(tmp_path / "nan.wav"))
    plan = [probe(Row(path, path, path), 8_000) for path in paths]
    alone = load_batch(plan, Decoder())
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    cache = CachingDecoder()
    load_batch(plan[::2] * 2, cache)
    shared = load_batch(plan, cache)
    assert torch.equal(shared.audio, alone.audio) and shared.clips == alone.clips == plan[:7] + plan[8:]
    assert [skip.id for skip in shared.skipped] == [paths[7]]


@pytest.mark.parametrize("seconds", [0, 1.5, 4])
def test_a_large_batch_splits_into_those_that_would_be_loaded_alone(clips, seconds):
    [plan] = by_seconds([probe(Row("", "", clip["audio_filepath"]), 16_000) for clip in clips], 1000)
    for part, group in zip(load_batch(plan, Decoder()).split(seconds), by_seconds(plan, seconds), strict=True):
        alone = load_batch(group, Decoder())
        assert part.clips == group and torch.equal(part.audio, alone.audio) and torch.equal(part.lengths, alone.lengths)


@needs_recordings
@pytest.mark.parametrize("seconds", [60, 500])
def test_librispeech_batches_are_under_a_twentieth_padding_and_have_few_shapes(seconds):
    plan = [probe(row, 16_000) for row in open_corpus(str(CORPORA / "librispeech/train-clean-5")).rows()]
    shapes = [(len(batch), padded_length(batch[0].samples)) for batch in by_seconds(plan, seconds)]
    assert sum(clip.samples for clip in plan) > 0.95 * sum(clips * samples for clips, samples in shapes)
    assert len(set(shapes[:-1])) == len({samples for _, samples in shapes[:-1]}) <= 60


def test_lengths_round_up_to_few_shapes_with_little_padding():
    lengths = range(16_000, 30 * 16_000, 37)
    assert all(n <= padded_length(n) <= 1.045 * n + 1280 for n in lengths)
    assert len({padded_length(n) for n in lengths}) <= 75


def test_other_workers_start_a_new_epoch_and_say_so(tmp_path, clips):
    stream = make_stream([write_jsonl(tmp_path / "m.jsonl", clips)])
    before, after = Feed(stream), Feed(stream, workers=2)
    next(before.deliveries())
    assert "new epoch" in after.restore([before.state()], same_plan=True)
    assert sorted(text for batch in texts(after.deliveries(once=True)) for text in batch) == sorted(
        row["text"] for row in clips
    )


def tally_of(stream, path, epochs=1):
    tally = Tally(stream.corpora, 0.05, path)
    for _ in range(epochs):
        for batch, _, examined in Feed(stream).deliveries(once=True):
            tally.add(batch.skipped, examined)
    return tally


def test_bad_rows_are_listed_once_and_filtered_rows_are_no_fault(tmp_path, clips):
    name = write_jsonl(tmp_path / "m.jsonl", [*clips, {"audio_filepath": "gone.wav"}])
    for _ in range(2):  # as after a resume
        tally = tally_of(make_stream([name], max_seconds=0.305), tmp_path / "skipped.jsonl", epochs=2)
    listed = read_jsonl(tmp_path / "skipped.jsonl")
    assert [(row["id"], row["where"]) for row in listed if row["fault"]] == [("gone.wav", "m.jsonl:61")]
    assert len(listed) == 1 + sum(n * 7 % 41 > 20 for n in range(60))
    assert tally.faults == 1


def test_one_broken_corpus_stops_a_run_however_small_it_is(tmp_path, clips):
    broken = write_jsonl(tmp_path / "b.jsonl", [clips[0], {"audio_filepath": "gone.wav"}])
    with pytest.raises(UserError, match=r"(?s)1 of 2 rows of .*b\.jsonl.*no such file"):
        tally_of(make_stream([write_jsonl(tmp_path / "a.jsonl", clips), broken]), None)


def test_a_filter_that_leaves_nothing_is_an_error(tmp_path, clips):
    stream = make_stream([write_jsonl(tmp_path / "m.jsonl", clips)], min_seconds=9, window=7)
    with pytest.raises(UserError, match=r"(?s)No row.*--min_seconds"):
        stream.estimate(Tally(stream.corpora, 0.05))
