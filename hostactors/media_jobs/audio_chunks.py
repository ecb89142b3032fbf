"""Splitting of a mono 16-bit WAV file at pauses, for transcription models that return no timestamps."""

import array
import math
import wave
from pathlib import Path

from msgspec import Struct

from hostactors.limits.jobs import JOB_LIMITS

#: Chunk boundaries are placed at the centre of the window of this length that has the least energy.
_WINDOW_SECONDS = 0.2
#: Services reject very short files.
_LAST_CHUNK_SECONDS_MIN = 1


class AudioChunk(Struct, frozen=True):
    path: Path
    start_seconds: float
    end_seconds: float


def split_audio(path: Path) -> list[AudioChunk]:
    """Write consecutive chunks that cover all of `path` to its directory, and return them in order."""
    chunks: list[AudioChunk] = []
    with wave.open(str(path)) as source:
        sample_rate, start = source.getframerate(), 0
        while True:
            source.setpos(start)
            lookahead_count = (JOB_LIMITS.chunk_seconds_max + _LAST_CHUNK_SECONDS_MIN) * sample_rate
            samples = array.array("h", source.readframes(lookahead_count))
            is_last = len(samples) < lookahead_count
            sample_count = len(samples) if is_last else _find_pause(samples, sample_rate)
            chunk_path = path.with_name(f"chunk-{len(chunks)}.wav")
            with wave.open(str(chunk_path), "wb") as output:
                output.setparams(source.getparams())
                output.writeframes(samples[:sample_count])
            chunks.append(AudioChunk(chunk_path, start / sample_rate, (start + sample_count) / sample_rate))
            start += sample_count
            if is_last:
                return chunks


def _find_pause(samples: array.array[int], sample_rate: int) -> int:
    """Return the index of the quietest point within the permitted chunk lengths, the last one on a tie."""
    radius = round(sample_rate * _WINDOW_SECONDS / 2)

    def measure_energy(index: int) -> float:
        window = samples[index - radius : index + radius]
        return math.sumprod(window, window)

    indexes = range(
        JOB_LIMITS.chunk_seconds_max * sample_rate, JOB_LIMITS.chunk_seconds_min * sample_rate, -radius
    )
    return min(indexes, key=measure_energy)
