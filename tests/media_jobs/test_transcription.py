import pytest

from hostactors.media_jobs.errors import NotDeliveredError
from hostactors.media_jobs.transcription import TranscriptionConfig, parse_endpoint, transcribe_file
from hostactors.media_jobs.transcripts import Cue, Transcript
from hostactors.util.errors import RefusedError
from tests.support.file_server import respond_with_status
from tests.support.media import run_ffmpeg
from tests.support.services import ASR_API_KEY

#: Noise of 30 s that is silent for 0.2 s around 9.5 s and 21.3 s.
AUDIO_SOURCE = "aevalsrc='random(0)*not(between(t,9.4,9.6)+between(t,21.2,21.4))':d=30:s=16000"


@pytest.fixture
def transcribe_sample(services, tmp_path):
    run_ffmpeg("-f", "lavfi", "-i", AUDIO_SOURCE, tmp_path / "audio.wav")

    def transcribe_sample(model="gpt-transcribe"):
        endpoint = parse_endpoint("https://api.openai.com/v1")
        config = TranscriptionConfig(endpoint=endpoint, api_key=ASR_API_KEY, model=model, language="zh")
        return transcribe_file(config, tmp_path / "audio.wav")

    return transcribe_sample


def test_plain_http_endpoint_is_accepted_only_on_loopback():
    assert all(map(parse_endpoint, ["https://asr.test/v1/", "http://localhost:8000/v1", "http://[::1]"]))
    invalid_urls = ["http://asr.test", "https://me:pw@asr.test", "https://asr.test/?a", "asr.test", ""]
    invalid_urls += ["https://asr.test:80800/v1", "https://asr..test", "https://"]
    assert not any(map(parse_endpoint, invalid_urls))


@pytest.mark.parametrize("model", ["gpt-transcribe", "whisper-1", "gpt-4o-mini-transcribe"])
async def test_after_the_shutdown_cues_span_chunks_that_end_at_pauses(transcribe_sample, services, model):
    cues = [
        Cue(0, 9500, "Upload <0>."),
        Cue(9500, 21_300, "Upload <1>.", uncertain=True),
        Cue(21_300, 30_000, "Upload <2>."),
    ]
    assert await transcribe_sample(model) == Transcript("en", cues, "chunk")
    fields = {
        "model": "gpt-transcribe",
        "response_format": "json",
        "languages[]": "zh",
        "include[]": "logprobs",
    }
    assert [upload.fields for upload in services.openai.uploads] == [fields] * 3


async def test_whisper_returns_its_own_segments_from_one_request(transcribe_sample, services):
    services.openai.models.add("whisper-1")
    cues = [Cue(0, 2500, "Hello <there>."), Cue(2500, 30_000, "再见", uncertain=True)]
    assert await transcribe_sample("whisper-1") == Transcript("english", cues, "segment")
    format_fields = {"response_format": "verbose_json", "timestamp_granularities[]": "segment"}
    [upload] = services.openai.uploads
    assert upload.fields == {"model": "whisper-1", "language": "zh"} | format_fields


async def test_unknown_model_is_reported_and_not_replaced(transcribe_sample, services):
    with pytest.raises(NotDeliveredError, match="asrModel"):
        await transcribe_sample("large-v3")
    assert len(services.server.seen) == 1


async def test_rate_limited_chunk_is_resent_without_the_earlier_chunks(transcribe_sample, services):
    services.openai.response_overrides[1] = respond_with_status(429, Retry_After="0")
    transcript = await transcribe_sample()
    assert [cue.text for cue in transcript.cues] == ["Upload <0>.", "Upload <2>.", "Upload <3>."]


async def test_rejection_after_the_first_chunk_is_not_reported_as_unbilled(transcribe_sample, services):
    services.openai.response_overrides[1] = respond_with_status(429)
    with pytest.raises(RefusedError) as exception_info:
        await transcribe_sample()
    assert (type(exception_info.value), len(services.openai.uploads)) == (RefusedError, 2)
