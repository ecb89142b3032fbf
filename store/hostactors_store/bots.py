"""Queries for Bots and their session plugin configurations. Callers encrypt the secrets."""

from collections.abc import Iterable
from typing import Any

import msgspec
from apsw import Connection
from msgspec import Struct
from msgspec.structs import astuple, replace


class Bot(Struct, frozen=True):
    id: str
    name: str
    created_at: int
    telegram_token: bytes | None = None


class BotPlugin(Struct, frozen=True):
    """One Bot's configuration of one plugin. Revision 0 means never configured, and is not stored."""

    bot_id: str
    plugin_id: str
    revision: int = 0
    enabled: bool = False
    #: The manifest that the configuration was written for, and the code that may receive its secrets.
    manifest_hash: str = ""
    code_digest: str = ""
    configured_version: str = ""
    updated_at: int = 0
    values: dict[str, str | bool | int | float] = {}
    secrets: dict[str, bytes] = {}


def load_bots(db: Connection) -> list[Bot]:
    return [Bot(*row) for row in db.execute("SELECT * FROM bots ORDER BY created_at")]


def save_bot(db: Connection, bot: Bot) -> None:
    db.execute(
        "INSERT INTO bots VALUES (?, ?, ?, ?)"
        " ON CONFLICT (id) DO UPDATE SET telegram_token = excluded.telegram_token",
        astuple(bot),
    )


def remove_bot(db: Connection, bot_id: str) -> None:
    db.execute("DELETE FROM bots WHERE id = ?", (bot_id,))


def load_plugins(db: Connection) -> list[BotPlugin]:
    return [_decode_bot_plugin(row) for row in db.execute("SELECT * FROM bot_plugins")]


def _decode_bot_plugin(row: tuple[Any, ...]) -> BotPlugin:
    bot_plugin = BotPlugin(*row[:-2])
    values, secrets = msgspec.json.decode(row[-2]), msgspec.json.decode(row[-1], type=dict[str, bytes])
    return replace(bot_plugin, enabled=bool(bot_plugin.enabled), values=values, secrets=secrets)


def save_plugin(db: Connection, bot_plugin: BotPlugin, installation_revision: int) -> bool:
    """Write `bot_plugin` if the stored revision precedes it and `installation_revision` is current.

    Return whether the row was written.
    """
    current_revisions = db.execute(
        "SELECT ifnull(saved.revision, 0), plugin.revision FROM bots, plugin_installations AS plugin"
        " LEFT JOIN bot_plugins AS saved ON saved.bot_id = bots.id AND saved.plugin_id = plugin.plugin_id"
        " WHERE bots.id = ? AND plugin.plugin_id = ?",
        (bot_plugin.bot_id, bot_plugin.plugin_id),
    ).get
    if current_revisions != (bot_plugin.revision - 1, installation_revision):
        return False
    *columns, values, secrets = astuple(bot_plugin)
    db.execute(
        "REPLACE INTO bot_plugins VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (*columns, msgspec.json.encode(values), msgspec.json.encode(secrets)),
    )
    return True


def approve_code(db: Connection, plugin_id: str, code_digest: str, bot_ids: Iterable[str]) -> None:
    query = "UPDATE bot_plugins SET code_digest = ? WHERE plugin_id = ? AND bot_id = ?"
    db.executemany(query, [(code_digest, plugin_id, bot_id) for bot_id in bot_ids])


def reset_permissions(db: Connection, plugin_id: str) -> None:
    """Disable and confine an uninstalled plugin, so that a later installation inherits no permission."""
    db.execute(
        "UPDATE bot_plugins SET enabled = 0, revision = revision + 1 WHERE plugin_id = ?", (plugin_id,)
    )
    set_confined(db, plugin_id, True)


def load_unconfined(db: Connection) -> set[str]:
    return {plugin_id for (plugin_id,) in db.execute("SELECT plugin_id FROM unconfined_plugins")}


def set_confined(db: Connection, plugin_id: str, confined: bool) -> None:
    if confined:
        db.execute("DELETE FROM unconfined_plugins WHERE plugin_id = ?", (plugin_id,))
    else:
        db.execute("REPLACE INTO unconfined_plugins VALUES (?)", (plugin_id,))
