"""Completion markers, which prevent a second copy of a file whose `completed` state was never stored.

The marker is a file in the download's work directory, which is deleted only after the database has the
final state. It is written before the file gets its final name, and again with that name. After a crash
between the two writes, saving is repeated, which finds the hard link that the first attempt made.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hostactors.downloads.engine import saving
from hostactors.downloads.engine.spec import TransferResult
from hostactors.util import disk
from hostactors.util.data_directory import write_private_file

_MARKER_NAME = ".completion.json"


class Completion(Struct, frozen=True):
    result: TransferResult
    output_directory: str
    title: str
    #: The exact file name, if the user chose one. It takes precedence over `title`.
    output_name: str = ""
    #: Empty until the file has its final name.
    output_path: str = ""

    @property
    def task_fields(self) -> dict[str, Any]:
        """The fields of a `Task` or an `Item` that describe the saved file."""
        return {"output_path": self.output_path, "size": self.result.size, "sha256": self.result.sha256}


def save_file(work_directory: Path, completion: Completion) -> Completion:
    """Save the fetched file, and return `completion` with `output_path` set. Does blocking I/O."""
    marker_path, result = str(work_directory / _MARKER_NAME), completion.result
    with disk.translate_disk_errors(work_directory):
        write_private_file(marker_path, msgspec.json.encode(completion))
        disk.sync_path(work_directory)
    source, directory = Path(result.path), Path(completion.output_directory)
    if completion.output_name:
        output_path = saving.save_file_as(source, directory / completion.output_name)
    else:
        output_path = saving.save_file(source, directory, completion.title, result.extension)
    completion = replace(completion, output_path=str(output_path))
    with suppress(OSError):
        write_private_file(marker_path, msgspec.json.encode(completion))
    return completion


def recover_file(work_directory: Path) -> Completion | None:
    """Return the file that a previous run completed, saving it if necessary. Does blocking I/O."""
    try:
        completion = msgspec.json.decode((work_directory / _MARKER_NAME).read_bytes(), type=Completion)
    except OSError, msgspec.DecodeError:
        return None
    if completion.output_path:
        return completion
    return save_file(work_directory, completion) if Path(completion.result.path).exists() else None
