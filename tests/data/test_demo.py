import soundfile

from tests.helpers import read_jsonl
from voxtrain.data.demo import demo_corpus


def test_the_demo_corpus_has_many_voices_and_keeps_some_unseen():
    folder = demo_corpus()
    train, dev = ({row["speaker"] for row in read_jsonl(folder / f"{name}.jsonl")} for name in ("train", "dev"))
    assert len(train) > 50 and len(dev) > 10 and not train & dev
    for row in read_jsonl(folder / "dev.jsonl")[::20]:
        samples, rate = soundfile.read(folder / row["audio_filepath"])
        assert len(samples) / rate == row["duration"] and samples.std() > 0.005
