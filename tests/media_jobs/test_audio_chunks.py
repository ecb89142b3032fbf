import random
import wave

import pytest

from hostactors.media_jobs.audio_chunks import split_audio

SAMPLE_RATE = 16_000


@pytest.mark.parametrize("duration_seconds", [0.5, 15, 15.01, 16, 16.01, 61.234])
def test_chunks_contain_every_sample_once_at_their_reported_times(tmp_path, duration_seconds):
    frames = random.Random(0).randbytes(2 * round(duration_seconds * SAMPLE_RATE))
    with wave.open(str(tmp_path / "audio.wav"), "wb") as wav:
        wav.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        wav.writeframes(frames)
    combined_frames = b""
    for chunk in split_audio(tmp_path / "audio.wav"):
        assert chunk.start_seconds == len(combined_frames) / 2 / SAMPLE_RATE
        with wave.open(str(chunk.path)) as wav:
            combined_frames += wav.readframes(wav.getnframes())
        assert chunk.end_seconds == len(combined_frames) / 2 / SAMPLE_RATE
        assert min(duration_seconds, 1) <= chunk.end_seconds - chunk.start_seconds < 16
    assert combined_frames == frames
