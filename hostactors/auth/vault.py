"""Encrypts stored secrets with a key file outside the database, so a copy of the database reveals none."""

import os
import threading
from pathlib import Path

import msgspec
lazy from cryptography.exceptions import InvalidTag
lazy from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from hostactors.util.data_directory import write_private_file
from hostactors.util.errors import RefusedError

KEY_FILE_NAME = "secrets.key"
_KEY_BYTES = 32
_NONCE_BYTES = 12
#: Both the event loop and the store's thread encrypt, and either may be the first.
_KEY_CREATION_LOCK = threading.Lock()


class Vault:
    """An AES-256-GCM cipher. `context` is associated data that binds a ciphertext to its owner and field."""

    def __init__(self, data_directory: Path) -> None:
        self._key_path = data_directory / KEY_FILE_NAME

    def encrypt(self, plaintext: str, *context: str) -> bytes:
        """Encrypt `plaintext`, creating the key file if it is missing.

        A damaged key file raises `RefusedError`, and is not replaced.
        """
        try:
            with _KEY_CREATION_LOCK:
                if not self._key_path.exists():
                    write_private_file(str(self._key_path), os.urandom(_KEY_BYTES))
            cipher = self._load_cipher()
        except (OSError, ValueError) as error:
            raise RefusedError(
                "storage_unavailable",
                f"The key file {self._key_path} cannot be used: {error}. Restore it from a backup, or remove "
                "it and enter every secret again.",
            ) from error
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + cipher.encrypt(nonce, plaintext.encode(), msgspec.json.encode(context))

    def decrypt(self, ciphertext: bytes, *context: str) -> str | None:
        """Decrypt `ciphertext`. Return None if the key is missing or differs, or if authentication fails."""
        nonce, body = ciphertext[:_NONCE_BYTES], ciphertext[_NONCE_BYTES:]
        try:
            return self._load_cipher().decrypt(nonce, body, msgspec.json.encode(context)).decode()
        except OSError, ValueError, InvalidTag:
            return None

    def _load_cipher(self) -> AESGCM:
        key = self._key_path.read_bytes()
        if len(key) != _KEY_BYTES:
            raise ValueError(f"it has {len(key)} bytes, expected {_KEY_BYTES}")
        return AESGCM(key)
