"""Logins survive every way of starting the host. Uses a real display, session bus, keyring and browser."""

import json
import os
import shlex
import shutil
import subprocess
import threading
from base64 import b64decode, b64encode
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import apsw
import pytest
import secretstorage
from jeepney.io.blocking import open_dbus_connection

from hostactors.browsers import os_crypt, profile_stores
from hostactors.browsers.profile import prepare_profile
from hostactors_bridge.devtools.launch import build_command_line
from hostactors_bridge.errors import RouteError
from tests.support.chromium import OFFLINE_FLAGS
from tests.support.desktop import run_desktop
from tests.support.hosts import HostProcess
from tests.support.waiting import wait_until

RELEASE_0_1_0_FLAGS = (
    "--remote-debugging-pipe",
    "--no-first-run",
    "--no-default-browser-check",
    "--disable-blink-features=AutomationControlled",
    "--disable-background-timer-throttling",
    "--disable-renderer-backgrounding",
)
PASSWORD = "pässwörd".encode()


class LoginHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests[self.path] = self.headers
        self.send_response(200)
        if self.path == "/login":
            self.send_header("Set-Cookie", "login=alice; Max-Age=86400; HttpOnly")
        if self.path == "/session-login":
            self.send_header("Set-Cookie", "session=bob; HttpOnly")
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<!doctype html><script>fetch('/loaded')</script>")

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def login_site():
    with ThreadingHTTPServer(("127.0.0.1", 0), LoginHandler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def desktop(tmp_path_factory):
    with run_desktop(tmp_path_factory.mktemp("desktop")) as variables:
        yield variables


@pytest.fixture(scope="module")
def released_profile(tmp_path_factory, desktop, login_site):
    """A profile written by release 0.1.0 after a desktop login, with one saved password."""
    directory = tmp_path_factory.mktemp("released")
    profile = directory / "browser"
    argv = [*build_command_line(profile, headless=False), *RELEASE_0_1_0_FLAGS, *OFFLINE_FLAGS]
    with subprocess.Popen(
        ["/bin/sh", "-c", 'exec "$@" 3<&0 4>/dev/null </dev/null', "sh", *argv, f"{login_site.url}/login"],
        env={"PATH": os.environ["PATH"], "HOME": str(directory), **desktop},
        stdin=subprocess.PIPE,
    ) as browser:
        wait_until(lambda: "/loaded" in login_site.requests)
        browser.stdin.write(b'{"id":1,"method":"Browser.close"}\0')
    assert read_column(profile, "Cookies", "SELECT encrypted_value FROM cookies").startswith(b"v11")

    with closing(open_dbus_connection(desktop["DBUS_SESSION_BUS_ADDRESS"])) as connection:
        secret = next(secretstorage.search_items(connection, {"application": "chromium"})).get_secret()
    save_password(profile, "alice", encrypt_value(b"v11", secret, PASSWORD))
    return profile


@pytest.fixture
def profile(tmp_path, released_profile):
    return shutil.copytree(released_profile, tmp_path / "home/browser", symlinks=True)


@pytest.fixture
def shells(tmp_path, desktop):
    """Provide two CLI clients of one data directory, with a minimal and a desktop environment."""
    agent, terminal = HostProcess(tmp_path / "home"), HostProcess(tmp_path / "home")
    agent.env = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "HOSTACTORS_HOME": str(agent.home),
        "HOSTACTORS_BROWSER_FLAGS": shlex.join(OFFLINE_FLAGS),
    }
    terminal.env = agent.env | desktop
    yield agent, terminal
    agent.stop()
    assert "Traceback" not in agent.log


def encrypt_value(prefix, secret, plaintext):
    return prefix + os_crypt._encrypt(os_crypt._make_cipher(secret), plaintext)


def read_column(profile, database_name, query):
    with closing(apsw.Connection(str(profile / "Default" / database_name))) as db:
        return db.execute(query).get


def read_password(profile, username="alice"):
    query = f"SELECT password_value FROM logins WHERE username_value = '{username}'"
    return read_column(profile, "Login Data", query)


def save_password(profile, username, encrypted_password):
    with closing(apsw.Connection(str(profile / "Default/Login Data"))) as db:
        db.execute(
            "INSERT INTO logins (origin_url, signon_realm, username_value, password_value, date_created, "
            "blacklisted_by_user, scheme) VALUES ('https://a.test/', 'https://a.test/', ?, ?, 1, 0, 0)",
            (username, encrypted_password),
        )


async def test_released_profile_is_not_opened_until_a_desktop_shell_migrates_it(shells, profile, login_site):
    agent, terminal = shells
    encrypted_values = profile_stores.find_encrypted_values(profile)
    async with agent.connect_mcp() as client:
        await client.list_tools()
        pid = agent.session["pid"]
        result = agent.run("open", f"{login_site.url}/refused", check=False)
        assert (result.returncode, result.stdout) == (1, "")
        assert "Run `hostactors open URL` once in a terminal on that desktop" in result.stderr
        assert profile_stores.find_encrypted_values(profile) == encrypted_values

        assert terminal.run_json("open", f"{login_site.url}/migrated")["headless"] is False
        assert agent.session["pid"] == pid
    assert login_site.requests["/migrated"]["Cookie"] == "login=alice"

    agent.stop()
    agent.run("open", f"{login_site.url}/without-keyring")
    agent.stop()
    assert login_site.requests["/without-keyring"]["Cookie"] == "login=alice"
    assert read_password(profile) == encrypt_value(b"v10", b"peanuts", PASSWORD)
    [backup] = agent.home.glob("browser.backup*")
    assert read_column(backup, "Cookies", "SELECT encrypted_value FROM cookies").startswith(b"v11")
    assert read_password(backup) in encrypted_values[profile / "Default/Login Data"]


def test_desktop_login_survives_a_start_without_a_desktop_and_open_then_shows_a_window(shells, login_site):
    agent, terminal = shells
    assert terminal.run("open", f"{login_site.url}/login").stderr == ""
    terminal.stop()
    preferences = json.loads((agent.home / "browser/Default/Preferences").read_text())
    assert preferences["credentials_enable_service"] is False

    open_result = agent.run("open", f"{login_site.url}/session-login")
    assert "No window is shown" in open_result.stderr
    assert "Opened" not in open_result.stdout
    assert login_site.requests.pop("/session-login")["Cookie"] == "login=alice"

    # An old terminal can name a display that no longer exists.
    terminal.env["DISPLAY"], display = "invalid", terminal.env["DISPLAY"]
    assert "No window is shown" in terminal.run("open", f"{login_site.url}/session-login").stderr
    terminal.env["DISPLAY"] = display
    del login_site.requests["/session-login"]

    assert terminal.run("open", f"{login_site.url}/window").stderr == ""
    assert "Headless" not in login_site.requests["/window"]["User-Agent"]
    # The headless browser's tab was reopened, and its request already had the session cookie.
    assert login_site.requests["/session-login"]["Cookie"] == "login=alice; session=bob"
    assert terminal.run_json("routes")["devtools"]["tabs"] == 2
    assert not list(agent.home.glob("browser.backup*"))


def test_profile_that_a_flag_selects_is_also_protected(shells, profile, login_site):
    agent, _ = shells
    selected_profile = profile.rename(profile.with_name("selected"))
    agent.env["HOSTACTORS_BROWSER_FLAGS"] += " --user-data-dir=selected"
    result = agent.run("open", login_site.url, check=False, cwd=agent.home)
    assert f"{selected_profile} was not opened" in result.stderr


async def test_interrupted_migration_resumes_and_retains_its_first_backup(profile, desktop, monkeypatch):
    replace_values, original_password = profile_stores.replace_values, read_password(profile)

    def replace_then_fail(path, replacements):
        replace_values(path, replacements)
        raise OSError("interrupted")

    with monkeypatch.context() as patch:
        patch.setattr(profile_stores, "replace_values", replace_then_fail)
        with pytest.raises(RouteError, match="interrupted"):
            await prepare_profile(profile, desktop)
    with pytest.raises(RouteError, match="DBUS_SESSION_BUS_ADDRESS is not set"):
        await prepare_profile(profile, {})
    await prepare_profile(profile, desktop)
    assert profile_stores.find_encrypted_values(profile) == {}
    assert read_password(profile) == encrypt_value(b"v10", b"peanuts", PASSWORD)
    assert read_password(profile.with_name("browser.backup-1")) == original_password


async def test_migration_resumes_after_a_failure_in_a_file_of_binary_values(profile, desktop, monkeypatch):
    with closing(open_dbus_connection(desktop["DBUS_SESSION_BUS_ADDRESS"])) as connection:
        secret = next(secretstorage.search_items(connection, {"application": "chromium"})).get_secret()
    shutil.rmtree(sessions_directory := profile / "Default/Sessions_Encrypted", ignore_errors=True)
    sessions_directory.mkdir()
    session_prefix, record = b"SNSS\5\0\0\0\x13\0\0\0", b"\0\1\2"
    (session_file := sessions_directory / "Session_1").write_bytes(
        session_prefix + encrypt_value(b"v11", secret, record)
    )
    replace_values = profile_stores.replace_values

    def fail_for_session_file(path, replacements):
        if path == session_file:
            raise OSError("No space left on device")
        replace_values(path, replacements)

    with monkeypatch.context() as patch:
        patch.setattr(profile_stores, "replace_values", fail_for_session_file)
        with pytest.raises(RouteError, match="No space left"):
            await prepare_profile(profile, desktop)
    await prepare_profile(profile, desktop)
    assert session_file.read_bytes() == session_prefix + encrypt_value(b"v10", b"peanuts", record)
    assert profile_stores.find_encrypted_values(profile) == {}


async def test_every_store_is_migrated_and_a_value_whose_key_is_lost_blocks_no_launch(profile, desktop):
    save_password(profile, "bob", undecryptable_value := encrypt_value(b"v11", b"a deleted secret", PASSWORD))
    session_prefix = b"SNSS\5\0\0\0" + len(read_password(profile)).to_bytes(4, "little")
    (session_file := profile / "Default/Sessions_Encrypted/Session_1").parent.mkdir(exist_ok=True)
    session_file.write_bytes(session_prefix + read_password(profile))
    local_state = {"token": b64encode(read_password(profile)).decode()}
    (profile / "Local State").write_text(json.dumps(local_state))
    await prepare_profile(profile, desktop)
    await prepare_profile(profile, {})
    assert b64decode(json.loads((profile / "Local State").read_text())["token"]) == read_password(profile)
    assert session_file.read_bytes() == session_prefix + read_password(profile)
    assert read_password(profile.with_name("browser.backup-1"), "bob") == undecryptable_value
    assert read_password(profile) == encrypt_value(b"v10", b"peanuts", PASSWORD)


async def test_another_keyring_or_a_locked_one_leaves_the_profile_unchanged(profile, tmp_path):
    encrypted_values = profile_stores.find_encrypted_values(profile)
    with (
        run_desktop(tmp_path) as other_desktop,
        closing(open_dbus_connection(other_desktop["DBUS_SESSION_BUS_ADDRESS"])) as connection,
    ):
        collection = secretstorage.get_default_collection(connection)
        collection.create_item("Chromium Safe Storage", {"application": "chromium"}, b"another secret")
        with pytest.raises(RouteError, match="does not hold their key"):
            await prepare_profile(profile, other_desktop)
        collection.lock()
        with pytest.raises(RouteError, match="the keyring is locked"):
            await prepare_profile(profile, other_desktop)
    with pytest.raises(RouteError, match="not reachable"):
        await prepare_profile(profile, other_desktop)
    assert profile_stores.find_encrypted_values(profile) == encrypted_values


def test_wrong_key_that_yields_valid_padding_converts_nothing():
    values = [encrypt_value(b"v11", b"right", b"value %d" % index) for index in range(2000)]
    assert any(os_crypt._decrypt(os_crypt._make_cipher(b"wrong"), value) for value in values)
    assert os_crypt.convert_values(values, [b"wrong"]) == {}
    assert len(os_crypt.convert_values(values, [b"wrong", b"right"])) == len(values)
