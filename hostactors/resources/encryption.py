"""The stored forms of resources and download tasks, which have no token in plain text."""

import msgspec
from msgspec.structs import replace

from hostactors.auth.vault import Vault
from hostactors.contract.redaction import redact_record, redact_text
from hostactors_store.downloads import Item, Task
from hostactors_store.resources import Entry, Resource


def encrypt_entry(vault: Vault, entry: Entry) -> Entry:
    """Redact the resource for listings, and encrypt the complete one. Most resources need no key."""
    redacted_resource = redact_record(entry.resource)
    if redacted_resource == entry.resource:
        return entry
    ciphertext = vault.encrypt(msgspec.json.encode(entry.resource).decode(), "resource", redacted_resource.id)
    return replace(entry, resource=redacted_resource, ciphertext=ciphertext)


def decrypt_entry(vault: Vault, entry: Entry) -> Entry:
    """Restore the complete resource. If decryption fails, the result still has its `ciphertext`."""
    plaintext = entry.ciphertext and vault.decrypt(entry.ciphertext, "resource", entry.resource.id)
    if not plaintext:
        return entry
    return replace(entry, resource=msgspec.json.decode(plaintext, type=Resource), ciphertext=b"")


def redact_task(task: Task) -> Task:
    """Redact the URLs of `task`. They are not needed, because each run creates a new plan."""
    return replace(_redact_download(task), items=tuple(map(_redact_download, task.items)))


def _redact_download[D: (Task, Item)](download: D) -> D:
    resource, plan = redact_record(download.resource), redact_record(download.plan)
    return replace(download, resource=resource, plan=plan, error=redact_text(download.error))
