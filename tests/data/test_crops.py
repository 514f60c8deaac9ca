import json
import random
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import soundfile

from tests.helpers import tone, write_jsonl, write_parquet
from voxtrain.data.crops import Cropper, RandomCrops, SpeakerGroups, Speakers
from voxtrain.data.errors import UserError
from voxtrain.data.feed import Feed
from voxtrain.data.sources import open_corpus
from voxtrain.data.stream import Stream


def corpus(folder, counts, layout="manifest"):
    """Speaker n has counts[n] rows, all of one short file."""
    path = tone(folder / "a.wav", 0.06)
    rows = [
        {"audio_filepath": path, "speaker": str(s), "id": f"{s}-{n}"} for s, c in enumerate(counts) for n in range(c)
    ]
    if layout == "shuffled shards":
        random.Random(0).shuffle(rows)
    if layout == "manifest":
        return open_corpus(write_jsonl(folder / "m.jsonl", rows))
    return open_corpus(write_parquet(folder / "a.parquet", rows, 400 if layout == "sorted shards" else None))


def grouped(corpora, size=4, utterances=3, window=48, **options):
    speakers = Speakers(corpora, False)
    groups = SpeakerGroups(Cropper(speakers, [0.9, 1.0]), size, utterances, (0.05, 0.2), window)
    return Stream(corpora, 16_000, speakers.label, groups, window=window, gather=groups.gather, **options)


def test_one_id_in_two_corpora_is_two_speakers_unless_shared(tmp_path):
    corpora = [corpus(tmp_path / "a", [1, 1]), corpus(tmp_path / "b", [1, 1, 1])]
    assert (len(Speakers(corpora, False)), len(Speakers(corpora, True))) == (5, 3)


def test_each_speed_is_its_own_class_and_really_changes_the_voice(tmp_path):
    corpora = [corpus(tmp_path, [9, 1])]
    speakers = Speakers(corpora, False)
    stream = Stream(corpora, 16_000, speakers.label, RandomCrops(Cropper(speakers, [0.5, 1, 2]), 0.03, 4, least=7))
    batches = [delivery.batch for delivery in islice(Feed(stream).deliveries(), 40)]
    assert {tuple(batch.audio.shape) for batch in batches} == {(4, 480)}
    assert Counter(clip.row.speaker for batch in batches[:4] for clip in batch.clips) == {"0": 9, "1": 7}
    heard = {
        (int(token), clip.row.speaker, round(np.abs(np.fft.rfft(audio, 16_000)).argmax() / 220))
        for batch in batches
        for clip, audio, token in zip(batch.clips, batch.audio.numpy(), batch.tokens, strict=True)
    }
    assert heard == {(0, "0", 1), (1, "1", 1), (2, "0", 2), (3, "1", 2), (4, "0", 4), (5, "1", 4)}


@pytest.mark.parametrize("layout", ["manifest", "sorted shards", "shuffled shards"])
def test_groups_have_distinct_speakers_and_clips_in_bounded_memory(tmp_path, layout):
    stream, held = grouped([corpus(tmp_path, [30] * 60, layout)]), []
    gather = stream.gather
    stream.gather = lambda windows, rng: held.append(len(rows := gather(windows, rng))) or rows
    speakers, distinct = set(), []
    for batch, _, _ in islice(Feed(stream).deliveries(), 150):
        groups = [batch.clips[at : at + 3] for at in range(0, 12, 3)]
        assert len(batch.clips) == 12 and len({group[0].row.speaker for group in groups}) == 4
        assert all(len({(clip.row.speaker, *clip.tokens) for clip in group}) == 1 for group in groups)
        assert (batch.lengths == batch.audio.shape[1]).all()
        speakers |= {group[0].row.speaker for group in groups}
        distinct += [len({clip.row.id for clip in group}) == 3 for group in groups]
    assert len(speakers) >= 58 and np.mean(distinct) > 0.74 and max(held) <= 48


@pytest.mark.parametrize("layout", ["manifest", "sorted shards"])
def test_groups_resume_exactly(tmp_path, layout):
    stream = grouped([corpus(tmp_path, [1, 2, 40] * 12, layout)])
    feed, resumed = Feed(stream, workers=2), Feed(stream, workers=2)
    deliveries = feed.deliveries()
    list(islice(deliveries, 23))
    resumed.restore(json.loads(json.dumps([feed.state()])), same_plan=True)
    for ours, expected in islice(zip(resumed.deliveries(), deliveries, strict=True), 20):
        assert ours.batch.clips == expected.batch.clips


def test_a_speaker_with_one_long_clip_gives_different_crops(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        soundfile.write(tmp_path / name / "1.wav", np.random.default_rng(0).uniform(-1, 1, 160_000), 16_000)
    batch = next(Feed(grouped([open_corpus(str(tmp_path))], size=2)).deliveries()).batch
    assert len(batch.audio.unique(dim=0)) == 6


def test_too_few_usable_speakers_is_an_error_and_not_a_hang(tmp_path):
    rows = [{"audio_filepath": tone(tmp_path / f"{n}.wav", 0.1 if n else 1), "speaker": n} for n in range(40)]
    with pytest.raises(UserError, match="usable clips"):
        next(
            d
            for d in islice(
                Feed(grouped([open_corpus(write_jsonl(tmp_path / "m.jsonl", rows))], min_seconds=0.5)).deliveries(), 500
            )
            if d.batch.clips
        )
