"""Run the engine in the test process, with small ranges and no retry delay."""

import hashlib
import random
from pathlib import Path

from msgspec.structs import replace

from hostactors.downloads.engine.pipeline import Pipeline
from hostactors.downloads.engine.spec import HttpFile, TransferFailure, TransferResult, TransferSpec
from hostactors.limits import KIB
from hostactors.limits.downloads import TransferLimits

TEST_LIMITS = TransferLimits(
    range_bytes_min=16 * KIB, buffer_bytes=8 * KIB, retry_seconds_min=0, failures_max=3
)


def make_random_bytes(size, seed=0):
    return random.Random(seed).randbytes(size)


def compute_sha256(data):
    return hashlib.sha256(data).hexdigest()


def make_spec(source, *, limits=None, **fields):
    """Return a spec whose output is `source`, which may be a URL."""
    source = HttpFile(id="file", url=source) if isinstance(source, str) else source
    return TransferSpec(
        sources=(source,), output=source.id, limits=replace(TEST_LIMITS, **limits or {}), **fields
    )


def make_playlist(*lines, has_ended=True):
    return "\n".join(["#EXTM3U", "#EXT-X-TARGETDURATION:0", *lines, *["#EXT-X-ENDLIST"] * has_ended]).encode()


def list_segments(*uris):
    return [line for uri in uris for line in ("#EXTINF:1,", uri)]


def run_pipeline(spec, directory, get_cookies=lambda url: None, **options):
    spec = spec if isinstance(spec, TransferSpec) else make_spec(spec)
    (directory / "work").mkdir(exist_ok=True)
    return Pipeline(spec, directory / "work", get_cookies, **options).run_transfer()


def download_file(spec, directory, **options):
    """Return the path of the result, after asserting that its reported size and hash are correct."""
    result = run_pipeline(spec, directory, **options)
    assert isinstance(result, TransferResult), result
    data = Path(result.path).read_bytes()
    assert (result.size, result.sha256) == (len(data), compute_sha256(data))
    return Path(result.path)


def expect_failure(spec, directory, **options):
    outcome = run_pipeline(spec, directory, **options)
    assert isinstance(outcome, TransferFailure), outcome
    return outcome
