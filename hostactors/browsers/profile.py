"""Prepares the host's browser profile for a launch with the password store that needs no keyring.

That store deletes the cookies that a keyring encrypted, so a profile with such values is migrated first. The
backup is complete before any file changes, and each file changes atomically. After a crash, the next launch
finds the remaining values and continues.
"""

import hashlib
import itertools
import json
import logging
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import apsw
import trio

from hostactors.util import disk
from hostactors.util.data_directory import write_private_file
from hostactors_bridge.errors import RouteError
lazy from hostactors.browsers import keyring, os_crypt, profile_stores

log = logging.getLogger(__name__)

_KEYRING_TIMEOUT_SECONDS = 50
_EXCLUDED_FROM_BACKUP = shutil.ignore_patterns(
    "Singleton*", "Cache", "Code Cache", "GPUCache", "*ShaderCache"
)
#: Digests of the values that the profile's keyring could not decrypt. They do not block later launches.
_UNREADABLE_VALUES_NAME = "hostactors-unreadable-values"


async def prepare_profile(profile: Path, environment: Mapping[str, str]) -> None:
    """Make `profile` safe to launch, using the keyring that `environment` locates, or raise `RouteError`."""
    if sys.platform != "linux":
        return
    try:
        if values_by_path := await trio.to_thread.run_sync(_find_pending_values, profile):
            secrets = await _read_secrets(environment.get("DBUS_SESSION_BUS_ADDRESS", ""))
            await trio.to_thread.run_sync(_migrate_profile, profile, values_by_path, secrets)
        await trio.to_thread.run_sync(_disable_password_saving, profile)
    except keyring.KeyringError as error:
        raise RouteError(
            f"The browser profile {profile} was not opened, because its logins are encrypted with your "
            f"desktop's keyring and {error}. Run `hostactors open URL` once in a terminal on that desktop, "
            "with the keyring unlocked, to migrate them. If the keyring is lost, move that directory away "
            "and log in again."
        ) from None
    except apsw.BusyError:
        raise RouteError(f"Another browser has the profile {profile} open. Close it and try again.") from None
    except (apsw.Error, OSError) as error:
        raise RouteError(
            f"Cannot prepare the browser profile {profile}: {error}. Check its permissions and the free disk "
            "space, and try again."
        ) from None


def _find_pending_values(profile: Path) -> dict[Path, set[bytes]]:
    unreadable_digests = set()
    with suppress(FileNotFoundError):
        unreadable_digests = set((profile / _UNREADABLE_VALUES_NAME).read_bytes().split())
    values_by_path = profile_stores.find_encrypted_values(profile)
    digests = (_hash_value(value) for values in values_by_path.values() for value in values)
    return {} if unreadable_digests.issuperset(digests) else values_by_path


async def _read_secrets(bus_address: str) -> list[bytes]:
    with trio.move_on_after(_KEYRING_TIMEOUT_SECONDS):
        return await trio.to_thread.run_sync(
            keyring.read_browser_secrets, bus_address, abandon_on_cancel=True
        )
    raise keyring.KeyringError(f"the keyring did not respond in {_KEYRING_TIMEOUT_SECONDS} s")


def _migrate_profile(profile: Path, values_by_path: dict[Path, set[bytes]], secrets: list[bytes]) -> None:
    values = {value for file_values in values_by_path.values() for value in file_values}
    # Chromium also tries the empty secret, which some versions used after a failed keyring request.
    replacements = os_crypt.convert_values(values, [*secrets, b""])
    # The browser deletes cookies that it cannot decrypt, so those that remain have a key somewhere.
    cookie_values = {
        value
        for path, encrypted_values in values_by_path.items()
        if path.name == "Cookies"
        for value in encrypted_values
    }
    if not replacements or 2 * len(cookie_values - replacements.keys()) > len(cookie_values):
        raise keyring.KeyringError("this keyring does not hold their key (no secret decrypts the v11 values)")
    backup = _back_up_profile(profile)
    unreadable_digests = [_hash_value(value) for value in values - replacements.keys()]
    write_private_file(str(profile / _UNREADABLE_VALUES_NAME), b"\n".join(unreadable_digests))
    # Cookies come last: after an interruption, their text identifies the key of the remaining binary values.
    for path in sorted(values_by_path, key=lambda path: path.name == "Cookies"):
        profile_stores.replace_values(path, replacements)
    log.info(
        "migrated %d of %d keyring-encrypted values; backup in %s", len(replacements), len(values), backup
    )


def _back_up_profile(profile: Path) -> Path:
    """Copy `profile` to a new sibling directory, which appears complete or not at all."""
    partial_backup = profile.with_name(f"{profile.name}.backup.partial")
    candidates = (
        profile.with_name(f"{profile.name}.backup-{backup_number}") for backup_number in itertools.count(1)
    )
    backup = next(path for path in candidates if not path.exists())
    shutil.rmtree(partial_backup, ignore_errors=True)
    try:
        shutil.copytree(profile, partial_backup, symlinks=True, ignore=_EXCLUDED_FROM_BACKUP)
        for path in (partial_backup, *partial_backup.rglob("*")):
            if not path.is_symlink():
                disk.sync_path(path)
        partial_backup.rename(backup)
    finally:
        shutil.rmtree(partial_backup, ignore_errors=True)
    disk.sync_path(profile.parent)
    return backup


def _disable_password_saving(profile: Path) -> None:
    """Disable password saving, which only file permissions would protect. Existing passwords remain."""
    profile.mkdir(mode=0o700, parents=True, exist_ok=True)
    (profile / "Default").mkdir(mode=0o700, exist_ok=True)
    for path in {profile / "Default/Preferences", *profile.glob("*/Preferences")}:
        try:
            preferences = dict(json.loads(path.read_bytes()))
        except FileNotFoundError, ValueError, TypeError:
            preferences = {}  # The browser also resets a file that it cannot parse.
        if preferences.get("credentials_enable_service") is not False:
            write_private_file(
                str(path), json.dumps(preferences | {"credentials_enable_service": False}).encode()
            )


def _hash_value(value: bytes) -> bytes:
    return hashlib.sha256(value).hexdigest().encode()
