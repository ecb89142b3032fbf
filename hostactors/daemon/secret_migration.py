"""Encrypts or redacts the secrets that the database holds in plain text, before the host uses it.

Format 1 stored URL tokens and secret settings unencrypted. Settings are checked at every start, because a
plugin update can declare an existing one sensitive. Each step is idempotent, and its flag is cleared only
after it has committed, so an interrupted migration continues at the next start.
"""

import logging

from apsw import Connection
from msgspec.structs import replace

from hostactors.auth.vault import Vault
from hostactors.page_plugins.secret_settings import encrypt_settings
from hostactors.resources.captures import make_capture_id
from hostactors.resources.encryption import encrypt_entry, redact_task
from hostactors.util.errors import RefusedError
from hostactors_store import artifacts, downloads, plugins, resources, settings

log = logging.getLogger(__name__)

#: Set by the schema migration to format 2.
_LIBRARY_FLAG = "library_has_plaintext"
_VACUUM_FLAG = "needs_vacuum"


def migrate_secrets(vault: Vault, db: Connection) -> None:
    """Rewrite the affected rows, then erase their old content from the database file and its WAL."""
    if settings.load_setting(db, _LIBRARY_FLAG, bool):
        with db:
            _redact_downloads_and_artifacts(db)
    try:
        with db:
            _encrypt_settings(vault, db)
            if settings.load_setting(db, _LIBRARY_FLAG, bool):
                _encrypt_resources(vault, db)
    except RefusedError as error:
        log.error("stored secrets remain unencrypted until the next start: %s", error)
    if settings.load_setting(db, _VACUUM_FLAG, bool):
        db.execute("VACUUM")
        db.pragma("wal_checkpoint", "truncate")
        settings.save_setting(db, _VACUUM_FLAG, False)


def _encrypt_settings(vault: Vault, db: Connection) -> None:
    saved_preferences = plugins.load_preferences(db)
    if not any(preferences.settings for preferences in saved_preferences.values()):
        return
    for installation in plugins.load_installations(db):
        old_preferences = saved_preferences.get(installation.id)
        if (
            old_preferences
            and (new_preferences := encrypt_settings(vault, installation, old_preferences)) != old_preferences
        ):
            # A new revision makes a paired browser replace registered scripts that embed the secrets.
            plugins.save_preferences(
                db, installation.id, replace(new_preferences, revision=new_preferences.revision + 1)
            )
            settings.save_setting(db, _VACUUM_FLAG, True)


def _encrypt_resources(vault: Vault, db: Connection) -> None:
    for resource_id in resources.list_ids(db):
        if entry := resources.load_entry(db, resource_id):
            resources.save_entry(db, encrypt_entry(vault, entry))
    settings.save_setting(db, _LIBRARY_FLAG, False)
    settings.save_setting(db, _VACUUM_FLAG, True)


def _redact_downloads_and_artifacts(db: Connection) -> None:
    """Redact stored downloads and artifacts. This needs no key, so it runs despite a damaged key file."""
    artifacts.migrate_capture_keys(db, make_capture_id)
    for task_id in downloads.list_newest_ids(db, offset=0, limit=-1, hidden_plugin_ids=()):
        if task := downloads.load_task(db, task_id):
            downloads.save_task(db, redact_task(task), range(len(task.items)))
