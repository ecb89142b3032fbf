"""Tests the commands `plugin create`, `lint`, `pack`, `types` and `dev`."""

import json
import re
import signal
import subprocess
import zipfile
from pathlib import Path

import jsonschema_rs
import pytest

from hostactors.cli.local_runner import run_locally
from tests.support.hosts import running_host
from tests.support.plugins import make_manifest, make_operation, write_plugin

ROOT = Path(__file__).parents[2]
MANIFESTS = {"page": "plugin.json", "session": "hanori.plugin.json"}


@pytest.fixture
def run_plugin_cli(tmp_path, monkeypatch, capfd):
    """Run `hostactors plugin ARGV` in an empty directory. Return its output, or only stderr if `fails`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOSTACTORS_HOME", str(tmp_path / "home"))

    def run_command(*argv, fails=False):
        exit_code = run_locally(["plugin", *argv])
        stdout, stderr = capfd.readouterr()
        assert bool(exit_code) == fails, stderr
        return stderr if fails else stdout + stderr

    yield run_command
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize(("kind", "runtime"), [("page", "javascript"), ("session", "node")])
def test_scaffold_passes_lint_replay_pack_and_type_checks(run_plugin_cli, kind, runtime):
    run_plugin_cli("create", "My Site", "me.site", 'A "quoted" {{id}}', "--kind", kind)
    assert run_plugin_cli("lint", "My Site") == f"valid plugin me.site v0.1.0 (API 1, {runtime})\n"
    assert run_plugin_cli("replay", "My Site", "My Site/tests/fixture.json").startswith("fixture passed")
    assert run_plugin_cli("lint", run_plugin_cli("pack", "My Site").strip()).startswith("valid plugin")

    for path in (Path("My Site", MANIFESTS[kind]), Path("My Site/tests/fixture.json")):
        document = json.loads(path.read_text())
        schema = jsonschema_rs.validator_for(json.loads((path.parent / document["$schema"]).read_text()))
        schema.validate(document)
        assert not schema.is_valid(document | {"apiVersion": 2, "settings": 1, "calls": 1})
    assert json.loads(Path("My Site", MANIFESTS[kind]).read_text())["name"] == 'A "quoted" {{id}}'
    tsc_result = subprocess.run(
        [ROOT / "node_modules/.bin/tsc", "-p", "My Site/jsconfig.json"], capture_output=True
    )
    assert tsc_result.returncode == 0, tsc_result.stdout


def test_create_refuses_a_non_empty_directory_or_invalid_id(run_plugin_cli, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "not empty" in run_plugin_cli("create", fails=True)
    assert "Not a directory" in run_plugin_cli("create", "notes.txt", fails=True)
    assert "Choose another ID" in run_plugin_cli("create", "new", "builtin.mine", fails=True)
    assert "Choose another ID" in run_plugin_cli("create", "new", "Capital", "--kind", "session", fails=True)
    assert [entry.name for entry in tmp_path.iterdir()] == ["notes.txt"]


def test_lint_names_the_line_of_a_syntax_error_in_any_script(run_plugin_cli, tmp_path):
    write_plugin(tmp_path / "page", page="await 1;\nimport a from 'a';")
    assert "page.js, line 2" in run_plugin_cli("lint", "page", fails=True)
    run_plugin_cli("create", "session", "--kind", "session")
    (tmp_path / "session/index.mjs").write_text("process.exit(0);\nexport default {,};")
    assert "index.mjs, line 2: SyntaxError" in run_plugin_cli("lint", "session", fails=True)


def test_lint_warns_of_a_field_that_would_be_ignored(run_plugin_cli, tmp_path):
    write_plugin(tmp_path, make_manifest(operations={"op": make_operation(Cancellable=True)}))
    assert "did you mean cancellable?" in run_plugin_cli("lint")


def test_declarative_example_in_the_docs_is_valid(run_plugin_cli, tmp_path):
    (example,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/page-plugins.md").read_text(), re.DOTALL)
    (tmp_path / "plugin.yaml").write_text(example)
    assert run_plugin_cli("lint") == "valid plugin example.feed v1.0.0 (API 1, declarative)\n"


def test_pack_excludes_development_files_and_is_reproducible(run_plugin_cli, tmp_path):
    write_plugin(tmp_path)
    for path in (".git/config", "tests/a.json", "README.md", ".env", "assets/.DS_Store", "assets/tests/kept"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    run_plugin_cli("pack", ".", "out.zip")
    first_archive = (tmp_path / "out.zip").read_bytes()
    with zipfile.ZipFile("out.zip") as archive:
        assert archive.namelist() == ["assets/tests/kept", "main.js", "page.js", "plugin.json"]
    run_plugin_cli("pack", ".", "out.zip")
    assert (tmp_path / "out.zip").read_bytes() == first_archive
    assert ".zip" in run_plugin_cli("pack", ".", "main.js", fails=True)


def test_pack_refuses_to_write_an_archive_that_would_not_install(run_plugin_cli, tmp_path):
    write_plugin(tmp_path, make_manifest(entry="dist/main.js"))
    (tmp_path / "dist").mkdir()
    (tmp_path / "dist/main.js").touch()
    assert "are excluded" in run_plugin_cli("pack", fails=True)
    assert not (tmp_path / "dist/plugin.zip").exists()


def test_types_can_be_added_to_an_existing_plugin(run_plugin_cli, tmp_path):
    write_plugin(tmp_path)
    written_paths = run_plugin_cli("types").split()
    assert "types/page.d.ts" in written_paths
    assert all((tmp_path / path).stat().st_size for path in written_paths)


def test_dev_recovers_from_an_invalid_manifest_and_prints_plugin_output(run_plugin_cli, tmp_path):
    run_plugin_cli("create", "words", "--kind", "session")
    manifest_file, entry = tmp_path / "words/hanori.plugin.json", tmp_path / "words/index.mjs"
    valid_manifest = manifest_file.read_text()

    with (
        running_host(tmp_path / "dev-home") as host,
        host.spawn_cli("plugin", "dev", "words", "--yes") as dev_process,
    ):

        def wait_for_output(expected_text):
            assert any(expected_text in line for line in dev_process.stdout)

        try:
            wait_for_output("Watching")
            manifest_file.write_text("{")
            wait_for_output("Not loaded")
            entry.write_text(
                entry.read_text().replace("return { words", "console.log('counted'); return { words")
            )
            manifest_file.write_text(valid_manifest.replace("0.1.0", "0.2.0"))
            wait_for_output("Loaded")
            assert host.run("call", "words", "count_words", "text=a b").stdout == '{"words":2}\n'
            wait_for_output("output: counted")
        finally:
            dev_process.send_signal(signal.SIGINT)
    assert dev_process.returncode == 130
