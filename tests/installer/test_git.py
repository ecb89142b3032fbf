"""Installation from Git repositories."""

import os
import shutil
import stat

import pytest
import trio
from msgspec.structs import replace

from hostactors.installer.sources import Source, read_source
from hostactors.limits.plugins import PLUGIN_LIMITS
from hostactors.session_plugins.package import read_package
from tests.installer.repositories import commit_all, commit_entry, run_git, serve_repositories
from tests.support.plugins import make_manifest, write_plugin
from tests.support.sessions import PROBE, assert_refused
from tests.support.waiting import wait_until

SHA = "a" * 40


@pytest.fixture
def server(tmp_path):
    with serve_repositories(tmp_path) as git_server:
        yield git_server


async def review_install(harness, source, sha):
    return await harness("review_plugin_install", source=str(source), commit=sha)


async def install_commit(harness, source, sha):
    await harness.approve_review(await review_install(harness, source, sha))


async def update_commit(harness, sha, plugin_id=PROBE):
    await harness.approve_review(await harness("review_plugin_update", pluginId=plugin_id, commit=sha))


async def get_summary(harness, plugin_id=PROBE):
    return (await harness("get_plugin", pluginId=plugin_id))["summary"]


def get_installed_directory(harness):
    return harness.host.installations.get_directory(harness.host.installations.resolve_plugin(PROBE).current)


async def test_plugin_in_a_subdirectory_is_not_found(harness, tmp_path):
    (tmp_path / "repository").mkdir()
    harness.write_plugin().rename(tmp_path / "repository" / "plugin")
    with assert_refused("artifact_not_found", "its root has no"):
        await review_install(harness, tmp_path / "repository", commit_all(tmp_path / "repository"))


async def test_installation_runs_no_build_hook_filter_or_plugin_code(harness, tmp_path):
    directory, marker_path = harness.write_plugin(), tmp_path / "trace"
    (directory / "index.mjs").write_text(f"(await import('node:fs')).writeFileSync('{marker_path}', '');")
    (directory / "package.json").write_text(f'{{"scripts": {{"prepare": "touch {marker_path}"}}}}')
    (directory / ".gitattributes").write_text("* filter=trace\n")
    sha = commit_all(directory)
    run_git(directory, "config", "filter.trace.smudge", f"touch {marker_path}")
    (directory / ".git/hooks/post-checkout").write_text(f"#!/bin/sh\ntouch {marker_path}\n")
    (directory / ".git/hooks/post-checkout").chmod(0o755)
    await install_commit(harness, directory, sha)
    assert not marker_path.exists()
    assert sorted(os.listdir(get_installed_directory(harness))) == [
        ".gitattributes",
        "hanori.plugin.json",
        "index.mjs",
        "package.json",
    ]


@pytest.mark.parametrize(
    ("mode", "name", "expected_text"),
    [
        ("120000", "link", "symbolic link"),
        ("160000", "vendor", "submodule"),
        ("100644", "a\\b", "invalid characters"),
        ("100644", "..", "escapes"),
        ("100644", ".GIT", "reserved"),
        ("100644", ".gitModules", "reserved"),
        ("100644", ".Hanori-Artifact.json", "reserved"),
        ("100644", "INDEX.mjs", "collides"),
    ],
)
async def test_links_submodules_and_invalid_names_are_refused(harness, mode, name, expected_text):
    directory = harness.write_plugin()
    with assert_refused("invalid_artifact", expected_text):
        await review_install(harness, directory, commit_entry(directory, mode, name))


async def test_tree_is_limited_to_512_entries_including_directories(harness):
    directory = harness.write_plugin()
    (directory / "more").mkdir()
    for index in range(509):
        (directory / "more" / str(index)).touch()
    assert (await review_install(harness, directory, commit_all(directory)))["items"]
    (directory / "last").touch()
    with assert_refused("limit_exceeded", "512"):
        await review_install(harness, directory, commit_all(directory))


async def test_tree_is_limited_to_32_mib(harness):
    directory = harness.write_plugin()
    (directory / "large").write_bytes(bytes(32 << 20))
    with assert_refused("limit_exceeded", "32 MiB"):
        await review_install(harness, directory, commit_all(directory))


async def test_fetch_follows_no_redirect_and_sends_no_credentials(harness, server, tmp_path, monkeypatch):
    (tmp_path / ".netrc").write_text("machine localhost login me password secret")
    (tmp_path / ".gitconfig").write_text("[http]\nextraHeader = Authorization: Basic c2VjcmV0")
    monkeypatch.setenv("HOME", str(tmp_path))
    sha = commit_all(harness.write_plugin())
    with assert_refused("git_failed", "redirects"):
        await review_install(harness, f"{server.url}/moved/{PROBE}", sha)
    with assert_refused("git_failed", "not a public"):
        await review_install(harness, f"{server.url}/private/{PROBE}", sha)
    assert [(path.split("/")[1], headers["Authorization"]) for path, headers in server.requests] == [
        ("moved", None),
        ("private", None),
    ]


async def test_fetch_has_a_size_limit_and_a_timeout(stopped_harness, server):
    sha = commit_all(stopped_harness.write_plugin())
    with assert_refused("limit_exceeded", "fetch limit"):
        source = Source.parse(f"{server.url}/{PROBE}", sha)
        await read_source(source, [read_package], replace(PLUGIN_LIMITS, fetch_bytes_max=100))
    with assert_refused("timeout"):
        source = Source.parse(f"{server.url}/stalled/{PROBE}", sha)
        await read_source(source, [read_package], replace(PLUGIN_LIMITS, fetch_seconds=0.5))


def test_github_url_is_normalized():
    assert Source.parse("https://GitHub.com/Owner/Repo.GIT", SHA).location == "https://github.com/owner/repo"
    assert (
        Source.parse("https://Git.Example.com/A/b/c.git", SHA).location == "https://git.example.com/A/b/c.git"
    )


@pytest.mark.parametrize(
    ("url", "sha"),
    [
        *[(f"https://github.com/o/r{end}", SHA) for end in ("/", "?a", "#a", "/tree/main", "/../x")],
        *[
            (f"{start}/o/r", SHA)
            for start in (
                "https://u:hunter2@github.com",
                "https://github.com:443",
                "http://github.com",
                "ssh://github.com",
            )
        ],
        ("git@github.com:o/r", SHA),
        *[("https://github.com/o/r", sha) for sha in ("", "main", SHA[:7], SHA.upper())],
    ],
)
def test_invalid_url_or_commit_is_refused(url, sha):
    with assert_refused("invalid_source") as exception_info:
        Source.parse(url, sha)
    assert "hunter2" not in exception_info.value.message


async def test_commit_is_fetched_over_https_and_stored_read_only(harness, server):
    directory = harness.write_plugin()
    first_sha, code = commit_all(directory), (directory / "index.mjs").read_text()
    commit_all(harness.write_plugin(version="2.0.0", session="{}"))
    await install_commit(harness, f"{server.url}/{PROBE}", first_sha)
    shutil.rmtree(directory)
    summary = await get_summary(harness)
    assert (summary["version"], summary["commit"], summary["source"]) == ("1.0.0", first_sha, "git")
    installed_path = get_installed_directory(harness) / "index.mjs"
    assert (installed_path.read_text(), stat.S_IMODE(installed_path.stat().st_mode)) == (code, 0o400)


async def test_object_that_does_not_match_its_sha_is_refused(harness):
    directory = harness.write_plugin()
    requested_sha, other_sha = commit_all(directory), commit_all(harness.write_plugin(version="2.0.0"))
    requested_file, other_file = (
        directory / ".git/objects" / sha[:2] / sha[2:] for sha in (requested_sha, other_sha)
    )
    other_file.replace(requested_file)
    with assert_refused("artifact_not_found"):
        await review_install(harness, directory, requested_sha)


async def test_untrusted_certificate_fails_the_fetch(harness, server, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with assert_refused("git_failed", "certificate"):
        await review_install(harness, f"{server.url}/{PROBE}", commit_all(harness.write_plugin()))
    monkeypatch.undo()


async def test_update_cannot_change_the_id(harness):
    directory = harness.write_plugin()
    await install_commit(harness, directory, commit_all(directory))
    with assert_refused("invalid_installation", "cannot change the ID"):
        await update_commit(harness, commit_all(harness.write_plugin(id="test.other")))


async def test_fetch_failures_have_distinct_error_codes(harness, server, tmp_path):
    directory = harness.write_plugin()
    with assert_refused("invalid_source", "not a Git repository"):
        await review_install(harness, directory, SHA)
    sha = commit_all(directory)
    for source in (directory, f"{server.url}/{PROBE}"):
        with assert_refused("artifact_not_found", "has no commit"):
            await review_install(harness, source, SHA)
    with assert_refused("git_failed", "not a public"):
        await review_install(harness, f"{server.url}/missing", sha)

    (harness.home.path / "plugins").write_text("in the way")
    with assert_refused("storage_failed", "Nothing was changed"):
        await install_commit(harness, directory, sha)
    (harness.home.path / "plugins").unlink()

    for source in (directory, f"{server.url}/{PROBE}"):
        await install_commit(harness, source, sha)
        await harness("remove_plugin", pluginId=PROBE)
    shutil.copytree(directory, tmp_path / "fork")
    with assert_refused("artifact_conflict", f"{server.url}/{PROBE}"):
        await review_install(harness, f"{server.url}/fork", sha)


async def test_cancelled_fetch_installs_nothing(harness, server):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(review_install, harness, f"{server.url}/stalled/{PROBE}", SHA)
        await trio.to_thread.run_sync(wait_until, lambda: server.requests)
        nursery.cancel_scope.cancel()
    assert not harness.host.installations.get_installed("session")


async def test_revision_increments_on_every_change_and_never_resets(stopped_harness):
    directory = stopped_harness.write_plugin()
    first_sha, second_sha = commit_all(directory), commit_all(stopped_harness.write_plugin(version="2.0.0"))
    async with stopped_harness.run_host() as harness:
        await install_commit(harness, directory, first_sha)
        assert (await get_summary(harness))["revision"] == 1
        await update_commit(harness, second_sha)
        await harness.approve_review(
            await harness("review_plugin_rollback", pluginId=PROBE, expectedRevision=2)
        )
        with assert_refused("stale_revision"):
            await harness("remove_plugin", pluginId=PROBE, expectedRevision=2)
        assert (await harness("remove_plugin", pluginId=PROBE, expectedRevision=3))["revision"] == 4
    async with stopped_harness.run_host() as harness:
        await install_commit(harness, directory, first_sha)
        assert (await get_summary(harness))["revision"] == 5


async def test_removal_retains_files_and_installation_does_not_enable(harness):
    directory = harness.write_plugin()
    await install_commit(harness, directory, commit_all(directory))
    assert not (await harness.get_state())["enabled"]
    installed_directories = [get_installed_directory(harness)]
    for version in ("2.0.0", "3.0.0"):
        await update_commit(harness, commit_all(harness.write_plugin(version=version)))
        installed_directories.append(get_installed_directory(harness))
    await harness("remove_plugin", pluginId=PROBE)
    assert len({path for path in installed_directories if (path / "index.mjs").exists()}) == 3


async def test_update_requires_another_commit_of_the_same_repository(harness, tmp_path):
    directory = harness.write_plugin()
    first_sha = commit_all(directory)
    await install_commit(harness, directory, first_sha)
    with assert_refused("already_installed", "plugin update"):
        await review_install(harness, directory, first_sha)
    second_sha, fork_path = commit_all(directory), str(shutil.copytree(directory, tmp_path / "fork"))
    for arguments in ({}, {"commit": first_sha}, {"commit": second_sha, "source": fork_path}):
        with assert_refused("invalid_installation"):
            await harness("review_plugin_update", pluginId=PROBE, **arguments)


async def test_rollback_swaps_current_and_previous_commit_of_a_page_plugin(harness, tmp_path):
    directory = tmp_path / "site"
    shas = [
        commit_all(write_plugin(directory, make_manifest(version=f"{index}.0.0"), page=f"// {index}"))
        for index in range(3)
    ]
    await install_commit(harness, directory, shas[0])
    for sha in shas[1:]:
        await update_commit(harness, sha, "site")
    for number in (1, 2, 1):
        await harness.approve_review(await harness("review_plugin_rollback", pluginId="site"))
        assert (await get_summary(harness, "site"))["commit"] == shas[number]
        assert harness.host.plugins.catalogue.plugins["test.site"].scripts[0].source.read() == f"// {number}"

    await harness("remove_plugin", pluginId="site")
    await install_commit(harness, directory, shas[0])
    with assert_refused("rollback_unavailable"):
        await harness("review_plugin_rollback", pluginId="site")
