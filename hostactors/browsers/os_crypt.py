"""Chromium's encryption of stored values on Linux.

A value is a version prefix followed by AES-128-CBC ciphertext. The key of a `v11` value derives from a secret
in the desktop's keyring. That of a `v10` value derives from a constant, so it needs no keyring.
"""

import hashlib
from collections.abc import Collection, Iterable

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.padding import PKCS7

KEYRING_PREFIX = b"v11"
_BASIC_PREFIX = b"v10"
_BASIC_SECRET = b"peanuts"
_BLOCK_BYTES = 16
_PADDING = PKCS7(8 * _BLOCK_BYTES)


def is_keyring_encrypted(value: bytes) -> bool:
    ciphertext_bytes = len(value) - len(KEYRING_PREFIX)
    return value.startswith(KEYRING_PREFIX) and ciphertext_bytes > 0 and ciphertext_bytes % _BLOCK_BYTES == 0


def convert_values(values: Collection[bytes], secrets: Iterable[bytes]) -> dict[bytes, bytes]:
    """Map each `v11` value that one of `secrets` decrypts to the `v10` value with the same plaintext.

    CBC is not authenticated, and a wrong key yields valid padding for 1 value in 256. A secret is therefore
    used only if it decrypts some value to text, and a text plaintext takes precedence over any other.
    """
    plaintexts: dict[bytes, bytes] = {}
    for cipher in map(_make_cipher, secrets):
        decrypted_values = {value: data for value in values if (data := _decrypt(cipher, value)) is not None}
        if texts := {value: data for value, data in decrypted_values.items() if _is_text(data)}:
            plaintexts = decrypted_values | plaintexts | texts
    basic_cipher = _make_cipher(_BASIC_SECRET)
    return {value: _BASIC_PREFIX + _encrypt(basic_cipher, data) for value, data in plaintexts.items()}


def _make_cipher(secret: bytes) -> Cipher[modes.CBC]:
    key = hashlib.pbkdf2_hmac("sha1", secret, b"saltysalt", iterations=1, dklen=_BLOCK_BYTES)
    return Cipher(algorithms.AES(key), modes.CBC(b" " * _BLOCK_BYTES))


def _decrypt(cipher: Cipher[modes.CBC], value: bytes) -> bytes | None:
    decryptor, unpadder = cipher.decryptor(), _PADDING.unpadder()
    padded_plaintext = decryptor.update(value.removeprefix(KEYRING_PREFIX)) + decryptor.finalize()
    try:
        return unpadder.update(padded_plaintext) + unpadder.finalize()
    except ValueError:
        return None


def _encrypt(cipher: Cipher[modes.CBC], plaintext: bytes) -> bytes:
    encryptor, padder = cipher.encryptor(), _PADDING.padder()
    return encryptor.update(padder.update(plaintext) + padder.finalize()) + encryptor.finalize()


def _is_text(plaintext: bytes) -> bool:
    """Return whether `plaintext` or its last block is text. A cookie starts with a binary digest."""
    last_block = plaintext[len(plaintext) // _BLOCK_BYTES * _BLOCK_BYTES :]
    texts = (data.decode(errors="surrogateescape") for data in (plaintext, last_block))
    return any(text.isprintable() for text in texts)
