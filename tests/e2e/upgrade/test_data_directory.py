"""A data directory that version 0.1.0 wrote opens with every record, after all migrations.

The fixture in `0.1.0/` is the state that a 0.1.0 host left when it was killed during a call, a download and
a job: `operations.sql` is its database, and `files.json` its other files. `responses.jsonl` has the
responses of a 0.1.0 host that then started on it. Never regenerate them with a later version.

`$ROOT`, `$SITE` and `$PACKAGE` stand for the paths and the site's origin. Each secret that 0.1.0 stored
unencrypted starts with `PLAINTEXT`.
"""

import json
import re
import shutil
import time
from importlib.resources import files
from pathlib import Path

import apsw
import httpx2
import pytest

from tests.support.bilibili import ADMIN_ACTOR, PLUGIN_ID, SessionClient
from tests.support.file_server import File, serve_files
from tests.support.hosts import running_host

FIXTURE_DIRECTORY = Path(__file__).with_name("0.1.0")
FIXTURE_CREATED_AT_MS = 1799517584522
PARTIAL_BODY = b"0123456789" * 20
#: The restart sets the first two. The others depend on the file's mtime and on the format of a row.
VOLATILE_FIELDS = {"updatedAt", "finishedAt", "expiresAt", "usage"}


def restore_fixture(root, site_url):
    """Write the fixture to `root`, dated now so that nothing has expired. Return the expected responses."""
    offset_ms = int(time.time() * 1000) - FIXTURE_CREATED_AT_MS

    def read_text(name):
        text = (FIXTURE_DIRECTORY / name).read_text()
        text = re.sub(r"\b1[78]\d{11}\b", lambda match: str(int(match[0]) + offset_ms), text)
        return text.replace("$ROOT", str(root)).replace("$SITE", site_url).replace("$PACKAGE", "/removed")

    for name, content in json.loads(read_text("files.json")).items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes.fromhex(content["hex"]) if "hex" in content else "".join(content).encode())

    # Copy the open database, so that its rows are in the WAL as after a kill.
    db = apsw.Connection(str(root / "operations.db"))
    db.pragma("journal_mode", "wal")
    db.pragma("synchronous", "off")
    db.pragma("secure_delete", False)
    db.execute(read_text("operations.sql")).fetchall()
    db.execute("CREATE TABLE deleted AS SELECT * FROM resources; DROP TABLE deleted")
    for name in ("operations.db", "operations.db-wal"):
        shutil.copy(root / name, root / "home")
    db.close()
    return [json.loads(line) for line in read_text("responses.jsonl").splitlines()]


def find_plaintext_files(directory):
    return [
        path.name for path in directory.rglob("*") if path.is_file() and b"PLAINTEXT" in path.read_bytes()
    ]


def list_differences(expected, actual, path):
    """List where `actual` lacks or changes a value of `expected`. New fields are allowed."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        children = [(name, actual.get(name)) for name in expected if name not in VOLATILE_FIELDS]
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        children = enumerate(actual)
    else:
        return [] if expected == actual else [f"{path}: expected {expected!r}, got {actual!r}"]
    return [
        line for key, child in children for line in list_differences(expected[key], child, f"{path}.{key}")
    ]


@pytest.fixture(scope="module")
def site():
    with serve_files() as server:
        server.add("/partial", File(PARTIAL_BODY))
        yield server


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory, site):
    """The host, and for each recorded request: its command, the expected and the actual response."""
    root = tmp_path_factory.mktemp("upgrade")
    exchanges = restore_fixture(root, site.url)
    assert find_plaintext_files(root / "home") == ["operations.db-wal"]
    with running_host(root / "home") as host:
        console_url, _, code = host.run_command("create_console_link").partition("#code=")
        token = httpx2.post(f"{console_url}unlock", content=code, trust_env=False).json()["data"]
        responses = []
        for exchange in exchanges:
            command = exchange["command"]
            # Keys belong to their caller, which was not the console.
            caller_token = None if command.startswith("invoke") else token
            actual = host.run_command(command, token=caller_token, **exchange["arguments"])
            responses.append((command, exchange["data"], actual))
        yield host, responses


def test_every_record_and_idempotency_key_gives_the_same_response(upgraded):
    host, responses = upgraded
    differences = []
    for command, expected, actual in responses:
        expected = json.loads(re.sub(r"\w+=PLAINTEXT-\w+", "REDACTED", json.dumps(expected)))
        if command == "get_plugin" and expected["settings"].pop("apiKey", None):
            expected["configuredSecrets"] = ["apiKey"]
        if command == "get_bot_plugin" and expected["pluginId"] == PLUGIN_ID:
            del expected["manifest"], expected["manifestHash"]
            expected["configuration"]["values"]["asrModel"] = "gpt-transcribe"
        differences += list_differences(expected, actual, command)
    assert differences == []
    assert host.run_command("list_plugin_executions", pluginId="test.site")["total"] == 12


def test_no_plaintext_secret_remains_in_a_file_or_a_response(upgraded):
    host, responses = upgraded
    assert find_plaintext_files(host.home) == []
    assert "PLAINTEXT" not in json.dumps([actual for _, _, actual in responses])


def test_an_interrupted_download_resumes_with_its_signature_header_and_secret_setting(upgraded, site):
    host, _ = upgraded
    [task] = [task for task in host.run_command("list_downloads") if task["resource"]["title"] == "partial"]
    host.run_command("resume_download", id=task["id"])
    assert (
        Path(host.run_command("get_download", id=task["id"], waitSeconds=50)["outputPath"]).read_bytes()
        == PARTIAL_BODY
    )
    request = site.seen[0]
    assert (request.path, min(site.list_range_starts("/partial"))) == (
        "/partial?signature=PLAINTEXT-signature",
        100,
    )
    assert (request.headers["X-Proof"], request.headers["X-Pin"]) == ("PLAINTEXT-header", "PLAINTEXT-pin")
    assert find_plaintext_files(host.home) == []


def test_bot_secrets_job_files_sites_and_pairings_are_usable(upgraded):
    host, _ = upgraded
    execution = host.run_command(
        "invoke_bot_tool", bot="bot0", pluginId="test.greeter", tool="spell", input={}
    )
    execution = host.run_command("get_plugin_execution", id=execution["executionId"], waitSeconds=50)
    assert execution["result"]["data"] == " ".join("bot-secret")
    [job] = [job for job in host.run_command("list_jobs")["items"] if job["status"] == "completed"]
    session = SessionClient(host, host.run_command("open_session", bot="bot0", actor=ADMIN_ACTOR))
    assert session.call_tool("read_transcription", id=job["id"])["total"] == 2
    assert host.run_command("get_plugin", pluginId="builtin.page")["summary"]["page"]["sites"] == [
        "docs.test"
    ]
    assert [profile["label"] for profile in host.run_command("route_status")["extension"]["profiles"]] == [
        "work"
    ]


@pytest.mark.parametrize(
    ("base_url", "expected_model"),
    [("https://api.openai.com/v1/", "gpt-transcribe"), ("http://localhost:8000/v1", "whisper-1")],
)
def test_default_transcription_model_changes_only_for_openai(base_url, expected_model):
    old_sql = (FIXTURE_DIRECTORY / "operations.sql").read_text()
    db = apsw.Connection(":memory:")
    db.execute(
        old_sql.replace('\'{"downloadEnabled"', f'\'{{"asrBaseUrl":"{base_url}","downloadEnabled"')
    ).fetchall()
    db.execute(files("hostactors_store").joinpath("schema/2/transcription_model.sql").read_text())
    values = json.loads(
        db.execute("SELECT ordinary_values FROM bot_plugins WHERE plugin_id = ?", [PLUGIN_ID]).get
    )
    assert (values["asrBaseUrl"], values.get("asrModel", "gpt-transcribe")) == (base_url, expected_model)


def test_a_damaged_key_file_postpones_the_migration_and_loses_nothing(tmp_path, site):
    restore_fixture(tmp_path, site.url)
    key_path = tmp_path / "home" / "secrets.key"
    key = key_path.read_bytes()
    key_path.write_bytes(b"damaged")
    with running_host(tmp_path / "home") as host:
        assert (
            "secrets.key cannot be used" in host.log
            and host.run_command("list_resources")["recordCount"] == 6
        )
        assert "PLAINTEXT" not in str(
            (host.run_command("list_resources"), host.run_command("list_downloads"))
        )
    key_path.write_bytes(key)
    with running_host(tmp_path / "home") as host:
        assert host.run_command("get_plugin", pluginId="test.site")["configuredSecrets"] == ["pin"]
        assert find_plaintext_files(host.home) == []
