import numpy as np
import pytest
import soundfile

from tests.helpers import tone, tones, write_jsonl, write_parquet
from tests.server import serve_files
from voxtrain.data.audio import Decoder, probe
from voxtrain.data.errors import UnusableRow, UserError
from voxtrain.data.rows import Row
from voxtrain.data.sources import open_corpus


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("VOXTRAIN_OUTAGE_SECONDS", "0.3")
    with serve_files(tmp_path) as server:
        yield server


def read(url, **fields):
    return Decoder().read(probe(Row("id", "here", url, **fields), 16_000))


@pytest.mark.parametrize("ranges", [True, False])
def test_a_segment_of_a_long_file_fetches_only_its_part(tmp_path, server, ranges):
    whole = np.random.default_rng(0).uniform(-1, 1, 16_000 * 200).astype(np.float32)
    soundfile.write(tmp_path / "a.wav", whole, 16_000, "FLOAT")
    server.ranges = ranges
    assert np.array_equal(read(f"{server.url}/a.wav", start=150, duration=1), whole[2_400_000:2_416_000])
    assert not ranges or server.sent < whole.nbytes / 8


def test_a_missing_file_is_a_bad_row_but_an_outage_or_a_refusal_is_not(tmp_path, server):
    tone(tmp_path / "long.wav", 100)
    with pytest.raises(UnusableRow, match="no such file"):
        read(f"{server.url}/gone.wav")
    for fault, message in (503, "out of reach"), ("drop", "out of reach"), (403, "HTTP 403"):
        server.fault = lambda *_, fault=fault: fault
        with pytest.raises(UserError, match=message) as caught:
            read(f"{server.url}/long.wav?X-Amz-Signature=secret")
        assert not isinstance(caught.value, UnusableRow) and "secret" not in str(caught.value)


def test_a_server_that_is_gone_is_an_outage(tmp_path, monkeypatch):
    monkeypatch.setenv("VOXTRAIN_OUTAGE_SECONDS", "0.3")
    write_parquet(tmp_path / "a.parquet", tones(tmp_path / "clips", 3))
    with serve_files(tmp_path) as server:
        corpus = open_corpus(f"{server.url}/a.parquet")
    for work in lambda: list(corpus.rows()), lambda: read(f"{server.url}/a.wav"):
        with pytest.raises(UserError, match="out of reach"):
            work()


def test_a_list_on_a_server_cannot_name_local_files(tmp_path, server):
    secret = tone(tmp_path / "private/a.wav")
    write_jsonl(tmp_path / "m.jsonl", [{"audio_filepath": path} for path in (secret, f"file://{secret}")])
    for row in open_corpus(f"{server.url}/m.jsonl").rows():
        with pytest.raises(UnusableRow):
            probe(row, 16_000)


@pytest.mark.parametrize("url", ["git://a/b.wav", "simplecache::file:///a.wav", "reference://a.wav"])
def test_only_stores_of_files_are_opened(url):
    with pytest.raises(UnusableRow, match="unsupported URL"):
        read(url)
