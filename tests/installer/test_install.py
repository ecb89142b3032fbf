"""Installation from directories and archives, reviews, and their effect on the catalogue."""

import os
import shutil
import stat
import tarfile
import zipfile

import pytest

from hostactors.commands.registry import Caller, Role
from tests.support.plugins import make_manifest, make_operation, write_plugin
from tests.support.sessions import PROBE, assert_refused

SETTINGS = {
    "properties": {
        "quality": {"type": "string", "enum": ["low", "high"], "default": "high"},
        "count": {"type": "integer"},
        "key": {"type": "string", "x-sensitive": True},
    }
}


async def review_install(harness, source):
    return await harness("review_plugin_install", source=str(source))


async def install_plugin(harness, document=None, **files):
    document = document or make_manifest()
    directory = write_plugin(harness.directory / document["id"], document, **files)
    await harness.approve_review(await review_install(harness, directory))
    return directory


def get_plugin(harness, plugin_id="test.site"):
    return harness.host.plugins.catalogue.installed.get(plugin_id)


def write_zip(directory, prefix="", extra_entries=()):
    archive = directory.with_name("plugin.zip")
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as writer:
        for file in directory.iterdir():
            writer.writestr(prefix + file.name, file.read_bytes())
        for name, content in extra_entries:
            writer.writestr(name, content)
    return archive


def make_zip_symlink(name):
    entry = zipfile.ZipInfo(name)
    entry.external_attr = (stat.S_IFLNK | 0o777) << 16
    return entry


@pytest.mark.parametrize("prefix", ["", "site-main/", "site\\", "./"])
async def test_zip_may_contain_the_plugin_at_its_root_or_in_one_directory(harness, prefix):
    directory = write_plugin(harness.directory / "site")
    await harness.approve_review(
        await review_install(harness, write_zip(directory, prefix, [("__MACOSX/._page.js", "junk")]))
    )
    assert get_plugin(harness).scripts[0].source.read() == (directory / "page.js").read_text()


@pytest.mark.parametrize(
    ("extra_entries", "code", "expected_text"),
    [
        ([("../escaped.js", "")], "invalid_artifact", "escapes"),
        ([("/absolute.js", "")], "invalid_artifact", "absolute"),
        ([(make_zip_symlink("link"), "main.js")], "invalid_artifact", "symbolic link"),
        ([("main.js/inner", "")], "invalid_artifact", "collides"),
        ([(f"{index}.txt", "") for index in range(254)], "limit_exceeded", "256 files"),
        ([(f"{index}.bin", bytes(22 << 20)) for index in range(3)], "limit_exceeded", "64 MiB"),
    ],
    ids=["parent", "absolute", "link", "file as directory", "files", "bytes"],
)
async def test_invalid_archive_is_refused(harness, extra_entries, code, expected_text):
    with assert_refused(code, expected_text):
        await review_install(
            harness, write_zip(write_plugin(harness.directory / "site"), extra_entries=extra_entries)
        )


async def test_tarball_is_accepted_unless_it_contains_a_link(harness):
    directory, archive = write_plugin(harness.directory / "site"), harness.directory / "site.tgz"
    with tarfile.open(archive, "w:gz") as writer:
        writer.add(directory, "package")
    assert (await review_install(harness, archive))["items"][0]["pluginId"] == "test.site"
    (directory / "link").symlink_to("main.js")
    with tarfile.open(archive, "w:gz") as writer:
        writer.add(directory, "package")
    with assert_refused("invalid_artifact", "link"):
        await review_install(harness, archive)


async def test_source_without_a_plugin_is_refused_with_a_next_step(harness):
    archive = write_zip(write_plugin(harness.directory / "site"))
    archive.write_bytes(archive.read_bytes()[:-30])
    with assert_refused("invalid_artifact", "damaged"):
        await review_install(harness, archive)
    (harness.directory / "empty").mkdir()
    with assert_refused("artifact_not_found", "plugin create"):
        await review_install(harness, harness.directory / "empty")
    for missing_source in (harness.directory / "missing", "missing", "/" + "x" * 300, "/nul\0"):
        with assert_refused("invalid_source", "does not exist"):
            await review_install(harness, missing_source)


async def test_syntax_error_is_fatal_in_hooks_and_a_warning_in_page_scripts(harness):
    with assert_refused("invalid_artifact", "main.js, line 2: SyntaxError"):
        await install_plugin(harness, main="while (true);\nwith (a) {}")
    directory = write_plugin(
        harness.directory / "site", main="while (true);", page="await 1;\nreturn;\nlet ("
    )
    (item,) = (await review_install(harness, directory))["items"]
    assert [note.partition(":")[0] for note in item["notes"]] == ["page.js, line 3"]


async def test_misspelled_field_is_ignored_with_a_warning(harness):
    document = make_manifest(operations={"op": make_operation(requireLogin=True)}) | {"$schema": "x"}
    (item,) = (await review_install(harness, write_plugin(harness.directory / "site", document)))["items"]
    (note,) = item["notes"]
    assert "operations.op.requireLogin" in note
    assert "requiresLogin?" in note


async def test_installation_requires_approval_and_stores_the_reviewed_bytes(harness):
    directory = write_plugin(harness.directory / "site", page="// reviewed")
    review = await review_install(harness, directory)
    with assert_refused("review_required"):
        await harness("apply_plugin_review", reviewId=review["reviewId"])
    assert get_plugin(harness) is None
    (directory / "page.js").write_text("// swapped")
    await harness.approve_review(review)
    assert get_plugin(harness).scripts[0].source.read() == "// reviewed"
    with assert_refused("not_found"):
        await harness.approve_review(review)


async def test_session_plugins_are_limited_to_32(harness):
    earlier_review = await review_install(harness, harness.write_plugin())
    for index in range(32):
        await harness.install_plugin(f"test.p{index}", enabled=False)
    with assert_refused("plugin_limit", "32"):
        await review_install(harness, harness.write_plugin())
    with assert_refused("plugin_limit"):
        await harness.approve_review(earlier_review)
    await install_plugin(harness)


async def test_automation_token_cannot_install_or_configure(harness):
    for command in (
        "review_plugin_install",
        "apply_plugin_review",
        "change_plugin_sites",
        "read_plugin_journal",
    ):
        with assert_refused("forbidden"):
            await harness(command, caller=Caller(Role.AUTOMATION))


async def test_second_review_of_the_same_revision_is_stale(harness):
    directory = write_plugin(harness.directory / "site")
    first_review, second_review = (
        await review_install(harness, directory),
        await review_install(harness, directory),
    )
    await harness.approve_review(first_review)
    with assert_refused("stale_revision"):
        await harness.approve_review(second_review)


async def test_update_requires_approval_only_if_the_manifest_changes(harness):
    directory = await install_plugin(harness)
    assert (await harness("review_plugin_update", pluginId="site"))["items"] == []

    write_plugin(directory, page="// only the code is new")
    await harness(
        "apply_plugin_review", reviewId=(await harness("review_plugin_update", pluginId="site"))["reviewId"]
    )

    write_plugin(
        directory, make_manifest(host="bank.test", operations={"pay": make_operation(effects=["page"])})
    )
    review = await harness("review_plugin_update", pluginId="site")
    (item,) = review["items"]
    assert item["gained"] == ["work on bank.test", "let scripts and agents call pay (effects: page)"]
    assert item["lost"] == ["work on site.test"]
    assert item["manifestChanges"] == [
        "changed permissions.domains",
        "changed pageScripts",
        "added operations.pay",
    ]
    with assert_refused("review_required"):
        await harness("apply_plugin_review", reviewId=review["reviewId"])


async def test_secret_saved_after_a_review_makes_it_stale(harness):
    await harness.install_plugin()
    harness.write_plugin(session="{}")
    review = await harness("review_plugin_update", pluginId=PROBE)
    assert not review["needsApproval"]
    await harness.save_configuration(secrets={"token": "hunter2"})
    with assert_refused("stale_revision"):
        await harness.approve_review(review)
    assert (await harness("review_plugin_update", pluginId=PROBE))["needsApproval"]


async def test_directory_source_retains_only_current_and_previous_versions(harness):
    directory = await install_plugin(harness)
    (harness.home.path / "plugins" / "left-by-a-crash").mkdir()
    for index in range(3):
        write_plugin(directory, page=f"// {index}")
        await harness.approve_review(await harness("review_plugin_update", pluginId="site"))
    assert len(os.listdir(harness.home.path / "plugins")) == 2


async def test_change_replaces_one_plugin_and_notifies_subscribers_once(harness):
    await install_plugin(harness)
    await install_plugin(harness, make_manifest("test.other"))
    catalogue_before, catalogues = harness.host.plugins.catalogue, []
    harness.host.plugins.subscribe(catalogues.append)
    for _ in range(2):
        await harness("set_plugin_enabled", pluginId="SITE", enabled=False)
    (catalogue_after,) = catalogues
    assert catalogue_after.plugins["test.other"] is catalogue_before.plugins["test.other"]
    assert "test.site" in catalogue_before.plugins
    assert "test.site" not in catalogue_after.plugins
    await harness("set_plugin_enabled", pluginId="site", enabled=True)
    assert get_plugin(harness).generation != catalogue_before.plugins["test.site"].generation


async def test_plugin_state_and_generation_persist_across_a_restart(stopped_harness):
    async with stopped_harness.run_host() as harness:
        shutil.rmtree(await install_plugin(harness, make_manifest(settingsSchema=SETTINGS), page="// kept"))
        await harness("change_plugin_sites", pluginId="site", add=["mine.test"])
        await harness("save_plugin_settings", pluginId="site", values={"count": 2})
        await harness("set_plugin_enabled", pluginId="mediawiki", enabled=False)
        plugin_before = get_plugin(harness)
    async with stopped_harness.run_host() as harness:
        assert (get_plugin(harness).generation, get_plugin(harness).domains) == (
            plugin_before.generation,
            ("site.test", "mine.test"),
        )
        assert get_plugin(harness).settings == {"quality": "high", "count": 2}
        assert get_plugin(harness).scripts[0].source.read() == "// kept"
        assert not get_plugin(harness, "builtin.mediawiki").enabled


async def test_deleted_script_is_reported_and_restored_by_reinstallation(harness):
    directory = await install_plugin(harness, page="// kept")
    next((harness.home.path / "plugins").glob("*/page.js")).unlink()
    assert "install it again" in get_plugin(harness).scripts[0].source.read()
    await harness("remove_plugin", pluginId="site")
    await harness.approve_review(await review_install(harness, directory))
    assert get_plugin(harness).scripts[0].source.read() == "// kept"


async def test_reinstalled_plugin_inherits_no_sites(harness):
    await install_plugin(harness)
    await harness("change_plugin_sites", pluginId="site", add=["mine.test"])
    await harness("remove_plugin", pluginId="site")
    await install_plugin(harness)
    assert get_plugin(harness).sites == ()


async def test_builtin_plugin_cannot_be_removed_and_may_have_no_sites(harness):
    with assert_refused("invalid_installation", "plugin disable"):
        await harness("remove_plugin", pluginId="page")
    assert get_plugin(harness, "builtin.page").scripts == ()
    await harness("change_plugin_sites", pluginId="page", add=["mine.test"])
    assert [script.domains for script in get_plugin(harness, "builtin.page").scripts] == [("mine.test",)]


async def test_settings_are_validated_and_sensitive_values_are_hidden(harness):
    directory = await install_plugin(harness, make_manifest(settingsSchema=SETTINGS))
    for values in (
        {"other": 1},
        {"count": True},
        {"count": 1.5},
        {"quality": "medium"},
        {"key": "k" * 70000},
    ):
        with assert_refused("invalid_configuration"):
            await harness("save_plugin_settings", pluginId="site", values=values)
    saved_state = await harness(
        "save_plugin_settings", pluginId="site", values={"quality": "low", "key": "hunter2"}
    )
    assert (saved_state["settings"], saved_state["configuredSecrets"]) == ({"quality": "low"}, ["key"])
    await harness("save_plugin_settings", pluginId="site", values={"quality": None})
    assert get_plugin(harness).settings == {"quality": "high", "key": "hunter2"}

    (directory / "main.js").write_text("// new code")
    assert (await harness("review_plugin_update", pluginId="site"))["needsApproval"]


async def test_ambiguous_or_removed_id_does_not_resolve_to_another_plugin(harness):
    async def invoke_operation(plugin_id):
        await harness("invoke_plugin_operation", pluginId=plugin_id, operationId="absent", input={})

    await install_plugin(harness)
    with assert_refused("operation_unavailable", "test.site has no operation"):
        await invoke_operation("site")
    await install_plugin(harness, make_manifest("other.test.site"))
    await harness("set_plugin_enabled", pluginId="other.test.site", enabled=False)
    with assert_refused("invalid_arguments", "could mean"):
        await invoke_operation("site")
    await harness("remove_plugin", pluginId="test.site")
    with assert_refused("operation_unavailable", "test.site has no operation"):
        await invoke_operation("test.site")


async def test_bot_command_refuses_a_page_plugin(harness):
    await install_plugin(harness)
    with assert_refused("not_found", "test.site is a page plugin"):
        await harness("get_bot_plugin", pluginId="site")


async def test_setting_that_javascript_would_round_is_refused(harness):
    await install_plugin(harness, make_manifest(settingsSchema=SETTINGS))
    with assert_refused("invalid_configuration", "count is a number that JavaScript cannot hold"):
        await harness("save_plugin_settings", pluginId="site", values={"count": 2**53 + 1})


async def test_installable_builtin_id_is_reserved(harness):
    (builtin_id, *_) = [
        summary["pluginId"] for summary in await harness("list_plugins") if not summary["installed"]
    ]
    with assert_refused("invalid_artifact", "built-in"):
        await install_plugin(harness, make_manifest(builtin_id))
