"""Prints a plugin review, prompts for approval if it is required, and applies the review."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from hostactors.cli.remote_terminal import RemoteTerminal
from hostactors.installer.review import Review, ReviewItem
from hostactors.page_plugins.views import PluginSummary
from hostactors.util.errors import RefusedError
lazy from hostactors.installer.sources import is_remote

_SHORT_COMMIT_CHARS = 12


def resolve_source(terminal: RemoteTerminal, source: str) -> str:
    """Resolve a local `source` against the client's working directory. Leave a URL or an ID unchanged."""
    source = source.strip()
    path = terminal.cwd / source
    with suppress(OSError):
        if not is_remote(source) and ("/" in source or path.exists()):
            return str(path)
    return source


async def confirm_and_apply_review(
    terminal: RemoteTerminal, review: Review, *, yes: bool
) -> list[PluginSummary]:
    """Print `review` on standard error, prompt for approval unless `yes`, and apply or discard it."""
    try:
        await terminal.print_stderr("\n".join(_format_review(review)))
        if review.needs_approval and not yes:
            await terminal.require_confirmation("Go ahead?", "review_required")
        applied_plugins: list[PluginSummary] = await terminal.run_command(
            "apply_plugin_review", reviewId=review.review_id, trustHostAccess=True
        )
    except RefusedError:
        await terminal.run_command("discard_plugin_review", reviewId=review.review_id)
        raise
    return applied_plugins


def _format_review(review: Review) -> Iterator[str]:
    items = review.items
    if len(items) == 1:
        yield from _format_item(items[0])
    else:
        # The plugins of a collection usually differ only in their sites.
        common_permissions = [
            permission
            for permission in items[0].permissions
            if all(permission in item.permissions for item in items)
        ]
        yield f"{len(items)} plugins from {items[0].location}"
        yield from _format_section("Each may:", common_permissions)
        for item in items:
            specific_permissions = [
                permission for permission in item.permissions if permission not in common_permissions
            ]
            yield _collapse_whitespace(f"{item.plugin_id}: {'; '.join(specific_permissions)}")
            yield from _format_section("", [*item.concerns, *item.notes])
    if review.skipped:
        yield f"Already installed, and left unchanged: {', '.join(review.skipped)}"


def _format_item(item: ReviewItem) -> Iterator[str]:
    version = f"{item.from_version} -> {item.version}" if item.from_version else item.version
    yield f"{_collapse_whitespace(item.name)} {version} ({item.plugin_id}, a {item.kind} plugin)"
    if item.location:
        yield f"From {item.location}" + (f" at {item.commit[:_SHORT_COMMIT_CHARS]}" if item.commit else "")
    yield from _format_section("It may:" if item.step == "install" else "It may now also:", item.gained)
    yield from _format_section("It may no longer:", item.lost)
    yield from _format_section("Its manifest:", item.manifest_changes)
    yield from _format_section("Note:", [*item.concerns, *item.notes])


def _format_section(heading: str, entries: Sequence[str]) -> Iterator[str]:
    if entries and heading:
        yield heading
    for entry in entries:
        yield f"  - {_collapse_whitespace(entry)}"


def _collapse_whitespace(text: str) -> str:
    """Join `text` into one line, so that a plugin cannot forge lines of the review."""
    return " ".join(text.split())
