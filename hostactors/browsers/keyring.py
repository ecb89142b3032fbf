"""Reads the secrets from which Chromium derives its `v11` keys, through the Secret Service API on D-Bus."""

from contextlib import closing

import secretstorage
from jeepney.io.blocking import open_dbus_connection
from jeepney.wrappers import DBusErrorResponse
from secretstorage.util import add_match_rules

#: As in "Chromium Safe Storage" and "Chrome Safe Storage".
_LABEL_SUFFIX = "Safe Storage"
_UNLOCK_TIMEOUT_SECONDS = 40


class KeyringError(Exception):
    """The keyring cannot supply the key. The message is a clause that names the cause."""


def read_browser_secrets(bus_address: str) -> list[bytes]:
    """Return every browser's secret. Blocks, and prompts the user if the default collection is locked."""
    if not bus_address:
        raise KeyringError("DBUS_SESSION_BUS_ADDRESS is not set")
    try:
        with closing(open_dbus_connection(bus_address)) as connection:
            add_match_rules(connection)
            default_collection = secretstorage.Collection(connection)
            if default_collection.is_locked():
                default_collection.unlock(_UNLOCK_TIMEOUT_SECONDS)
            if default_collection.is_locked():
                raise KeyringError("the keyring is locked")
            return [
                item.get_secret()
                for collection in secretstorage.get_all_collections(connection)
                if not collection.is_locked()
                for item in collection.get_all_items()
                if item.get_label().endswith(_LABEL_SUFFIX)
            ]
    except TimeoutError:
        raise KeyringError(f"the keyring was not unlocked within {_UNLOCK_TIMEOUT_SECONDS} s") from None
    # jeepney raises RuntimeError for an unsupported address, and ValueError when authentication fails.
    except (
        secretstorage.SecretStorageException,
        DBusErrorResponse,
        OSError,
        RuntimeError,
        ValueError,
    ) as error:
        raise KeyringError(f"the keyring is not reachable ({error})") from None
