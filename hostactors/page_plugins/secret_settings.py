"""Encrypts and decrypts the secret settings of page plugins."""

import msgspec
from msgspec.structs import replace

from hostactors.auth.vault import Vault
from hostactors.contract.plugins.catalogue import decode_manifest, is_secret_setting
from hostactors_store.plugins import Installation, Preferences


def encrypt_settings(vault: Vault, installation: Installation, preferences: Preferences) -> Preferences:
    """Move the secrets from `settings` to `secrets`. Raise `RefusedError` if the key file is damaged."""
    if not preferences.settings:
        return preferences
    version = installation.current
    declared_settings = decode_manifest(version.manifest).settings_schema.properties
    settings, secrets = {}, dict(preferences.secrets)
    for key, value in preferences.settings.items():
        if is_secret_setting(key, value, declared_settings.get(key), imported=version.imported):
            secrets[key] = vault.encrypt(msgspec.json.encode(value).decode(), "setting", installation.id, key)
        else:
            settings[key] = value
    return replace(preferences, settings=settings, secrets=secrets)


def decrypt_settings(vault: Vault, plugin_id: str, preferences: Preferences) -> Preferences:
    """Move the secrets back to `settings`. Those that cannot be decrypted remain in `secrets`."""
    settings, secrets = dict(preferences.settings), {}
    for key, ciphertext in preferences.secrets.items():
        if (plaintext := vault.decrypt(ciphertext, "setting", plugin_id, key)) is None:
            secrets[key] = ciphertext
        else:
            settings[key] = msgspec.json.decode(plaintext)
    return replace(preferences, settings=settings, secrets=secrets)
