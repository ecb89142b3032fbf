"""The worker process. It reads transfer specs from standard input and runs them one at a time."""

import fcntl
import os
import sys
import threading
import traceback
from pathlib import Path

import msgspec

from hostactors.downloads.engine.pipeline import Pipeline
from hostactors.downloads.engine.spec import (
    CookieRequest,
    TransferFailure,
    TransferResult,
    TransferSpec,
    WorkerMessage,
)

_NICENESS = 10


class _HostConnection:
    def __init__(self) -> None:
        self._write_lock = threading.Lock()
        self._request_lock = threading.Lock()

    def send_message(self, message: WorkerMessage) -> None:
        with self._write_lock:
            sys.stdout.buffer.write(msgspec.json.encode(message) + b"\n")
            sys.stdout.buffer.flush()

    def request_cookies(self, url: str) -> str | None:
        with self._request_lock:
            self.send_message(CookieRequest(url))
            header: str | None = msgspec.json.decode(sys.stdin.buffer.readline())
            return header


def _report_progress(
    host: _HostConnection, pipeline: Pipeline, finished_event: threading.Event, interval_seconds: float
) -> None:
    last_progress, is_finished = None, False
    while not is_finished:
        is_finished = finished_event.wait(interval_seconds)
        if (progress := pipeline.get_progress()) != last_progress:
            host.send_message(progress)
            last_progress = progress


def _run_transfer(
    spec: TransferSpec, work_directory: Path, host: _HostConnection
) -> TransferResult | TransferFailure:
    finished_event = threading.Event()
    pipeline = Pipeline(spec, work_directory, host.request_cookies)
    reporter = threading.Thread(
        target=_report_progress, args=(host, pipeline, finished_event, spec.limits.progress_seconds)
    )
    reporter.start()
    try:
        return pipeline.run_transfer()
    except Exception as error:
        # The exception's message is omitted, because it could contain a URL or a header.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        location = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
        return TransferFailure("download_failed", f"The download failed with an internal error ({location}).")
    finally:
        finished_event.set()
        reporter.join()


def main() -> None:
    os.nice(_NICENESS)
    host = _HostConnection()
    for line in sys.stdin.buffer:
        work_directory, spec = msgspec.json.decode(line, type=tuple[str, TransferSpec])
        # The worker of a host that was just killed may still be writing to this directory.
        lock_descriptor = os.open(work_directory, os.O_RDONLY)
        fcntl.flock(lock_descriptor, fcntl.LOCK_EX)
        outcome = _run_transfer(spec, Path(work_directory).absolute(), host)
        host.send_message(outcome)
        # After a failure, other sources may continue writing until the host kills this process.
        if isinstance(outcome, TransferResult):
            os.close(lock_descriptor)


if __name__ == "__main__":
    main()
