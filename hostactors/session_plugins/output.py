"""A bounded buffer of a plugin's standard output, standard error and exceptions.

The text can contain a caller's input, so it stays in memory and is returned only to an admin.
"""

from hostactors.limits.sessions import SESSION_LIMITS
from hostactors.session_plugins.masking import Masker


class OutputBuffer:
    def __init__(self) -> None:
        self._buffer = bytearray()
        self._is_truncated = False

    def write(self, data: bytes) -> None:
        self._buffer += data
        self._is_truncated |= len(self._buffer) > SESSION_LIMITS.worker_output_bytes_max
        del self._buffer[: -SESSION_LIMITS.worker_output_bytes_max]

    def write_line(self, line: str) -> None:
        self.write(line.encode(errors="replace") + b"\n")

    def read_masked(self, masker: Masker) -> str:
        text = masker.mask_text(self._buffer.decode(errors="replace"))
        # Truncation may leave a suffix of a secret, which `masker` would not match.
        return text[masker.chars_max :] if self._is_truncated else text
