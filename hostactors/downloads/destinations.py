"""The output path that a user chooses for a download. An existing file is never overwritten."""

import os
from pathlib import Path
from typing import Self

import trio
from msgspec import Struct

from hostactors.util.errors import RefusedError
from hostactors.util.next_steps import NextStep
from hostactors_store.downloads import ACTIVE, Task

_CONTINUE_OR_CANCEL = NextStep(
    "Omit --output to continue it, or first run `hostactors cli downloads cancel --id {id}`.",
    console="Resume or cancel it under Downloads.",
)


class Destination(Struct, frozen=True):
    directory: Path
    #: The exact name of the file, or of a collection's directory. If empty, it is chosen as usual.
    name: str = ""

    @classmethod
    def parse_path(cls, path_text: str) -> Self:
        """Parse `path_text`, the absolute path of an existing directory or a file in one. Blocking."""
        path = Path(path_text)
        if not path.is_absolute():
            raise RefusedError("invalid_arguments", f"The output path must be absolute, got {path_text}.")
        destination = (
            cls(path) if path_text.endswith("/") or os.path.isdir(path) else cls(path.parent, path.name)
        )
        directory = destination.directory
        if not os.path.isdir(directory) or not os.access(directory, os.W_OK | os.X_OK):
            raise RefusedError(
                "invalid_arguments", f"{directory} is not a writable directory. Choose another path."
            )
        if len(os.fsencode(destination.name)) > (bytes_max := os.pathconf(directory, "PC_NAME_MAX")):
            raise RefusedError(
                "invalid_arguments", f"The output file name exceeds {bytes_max} bytes. Shorten it."
            )
        return destination

    async def check_available(self, latest_task: Task | None) -> None:
        """Raise `RefusedError` if the file exists, or `latest_task` is unfinished and has another path."""
        path = self.directory / self.name
        if latest_task and _is_continuable(latest_task):
            latest_path = Path(latest_task.save_directory, latest_task.output_name)
            if path != latest_path:
                raise RefusedError(
                    "invalid_state",
                    f"The resource has an unfinished download to {latest_path}.",
                    _CONTINUE_OR_CANCEL.format(id=latest_task.id),
                )
        elif self.name != "" and await trio.to_thread.run_sync(os.path.lexists, path):
            raise RefusedError("file_exists", f"{path} already exists. Remove it, or choose another path.")


def _is_continuable(task: Task) -> bool:
    return task.state in (*ACTIVE, "paused", "interrupted") or (
        task.state != "completed" and bool(task.temp_path)
    )
