"""Validation, update and decryption of one Bot's configuration of one plugin."""

from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import replace

from hostactors.auth.vault import Vault
from hostactors.contract.schema import check_portable
from hostactors.session_plugins.manifest import Field, Manifest, Value
from hostactors.util.errors import RefusedError
from hostactors_store.bots import BotPlugin


class ConfigurationUpdate(Struct, frozen=True, forbid_unknown_fields=True):
    """A partial update. An omitted key or a secret of "" is unchanged; None resets the field."""

    values: dict[str, Any] = {}
    secrets: dict[str, Any] = {}


class PublicConfiguration(Struct, frozen=True, rename="camel"):
    values: dict[str, Value]
    configured_secrets: list[str]


def make_public_configuration(saved_configuration: BotPlugin, manifest: Manifest) -> PublicConfiguration:
    values = {
        field.key: value
        for field in manifest.config
        if not field.secret
        and (value := saved_configuration.values.get(field.key, field.default)) is not UNSET
    }
    return PublicConfiguration(values, list(_get_declared_secrets(saved_configuration, manifest)))


def decrypt_secrets(
    saved_configuration: BotPlugin, manifest: Manifest, vault: Vault
) -> dict[str, str | None]:
    """Decrypt the declared secrets. The value is None for a secret that cannot be decrypted."""
    return {
        key: vault.decrypt(ciphertext, saved_configuration.bot_id, saved_configuration.plugin_id, key)
        for key, ciphertext in _get_declared_secrets(saved_configuration, manifest).items()
    }


def apply_update(
    saved_configuration: BotPlugin, manifest: Manifest, update: ConfigurationUpdate, vault: Vault
) -> BotPlugin:
    """Validate `update` and return the updated configuration.

    Keys that `manifest` no longer declares, or has moved between values and secrets, are dropped.
    """
    fields = manifest.fields
    values = {
        key: value
        for key, value in saved_configuration.values.items()
        if key in fields and not fields[key].secret
    }
    for key, value in update.values.items():
        _get_field(fields, key, secret=False)
        if message := check_portable(value, key):
            raise _make_configuration_error(f"{message}. Nothing was saved.")
        values[key] = value
    values = {key: value for key, value in values.items() if value is not None}
    for key, value in values.items():
        _validate_value(fields[key], value)

    secrets = _get_declared_secrets(saved_configuration, manifest)
    for key, secret in update.secrets.items():
        field = _get_field(fields, key, secret=True)
        if secret is None:
            secrets.pop(key, None)
        elif secret != "":
            _validate_value(field, secret)
            secrets[key] = vault.encrypt(
                secret, saved_configuration.bot_id, saved_configuration.plugin_id, key
            )
    return replace(saved_configuration, values=values, secrets=secrets)


def find_missing_keys(saved_configuration: BotPlugin, manifest: Manifest, vault: Vault) -> list[str]:
    """Return the required keys that are unset or blank. An undecryptable secret counts as set."""
    current_values = make_public_configuration(saved_configuration, manifest).values | decrypt_secrets(
        saved_configuration, manifest, vault
    )
    return [
        field.key
        for field in manifest.config
        if field.required and not str(current_values.get(field.key, "")).strip()
    ]


def _get_declared_secrets(saved_configuration: BotPlugin, manifest: Manifest) -> dict[str, bytes]:
    keys = (field.key for field in manifest.config if field.secret)
    return {key: saved_configuration.secrets[key] for key in keys if key in saved_configuration.secrets}


def _get_field(fields: dict[str, Field], key: str, *, secret: bool) -> Field:
    field = fields.get(key)
    if field is None:
        raise _make_configuration_error(
            f"The plugin has no setting {key[:64]!r}. Valid keys: {', '.join(fields) or 'none'}."
        )
    if bool(field.secret) != secret:
        raise _make_configuration_error(
            f"{key} belongs in configuration.{'secrets' if field.secret else 'values'}."
        )
    return field


def _validate_value(field: Field, value: object) -> None:
    if not field.is_valid_value(value):
        raise _make_configuration_error(
            f"{field.key} must be {field.describe_valid_values()}. Nothing was saved."
        )


def _make_configuration_error(message: str) -> RefusedError:
    return RefusedError("invalid_configuration", message)
