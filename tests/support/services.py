"""Fakes of Bilibili, the Telegram Bot API and OpenAI's transcription endpoint, on one loopback server.

`FakeServices.env` makes the server a host's HTTPS proxy, and makes the host trust its certificate. The server
terminates each tunnel and routes `https://HOST/PATH` as `/HOST/PATH`, so the product runs unmodified.

Each fake rejects an invalid request as its service does. Errors that a service would not detect, such as a
cookie sent to the wrong host, are recorded in `violations`.
"""

import io
import json
import re
import socket
import tempfile
import threading
import wave
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from urllib.parse import parse_qsl

from werkzeug.formparser import parse_form_data

from hostactors.downloads.engine import http_client
from tests.support.certificates import create_server_context
from tests.support.fake_bilibili import SESSDATA, FakeBilibili
from tests.support.file_server import File, Request, serve_files
from tests.support.offline import sitecustomize

TELEGRAM_TOKEN = "424242:fake_token-of-the-bot"
ASR_API_KEY = "sk-fake-transcription-key"

_HOST_PATTERNS = (
    *("*.bilibili.com", "passport.biligame.com", "b23.tv", "*.hdslb.com"),
    *("*.bilivideo.com", "*.bilivideo.cn", "*.akamaized.net", "api.telegram.org", "api.openai.com"),
)
_HOSTS_BY_SECRET = {
    "Cookie:": "api.bilibili.com",
    SESSDATA: "api.bilibili.com",
    TELEGRAM_TOKEN: "api.telegram.org",
    ASR_API_KEY: "api.openai.com",
}


class Breakpoint:
    """Blocks a request handler until `resumed` is set."""

    def __init__(self):
        self.reached, self.resumed = threading.Event(), threading.Event()

    def block_thread(self):
        self.reached.set()
        self.resumed.wait()


@dataclass
class Upload:
    fields: dict
    data: bytes


class _ProxyRequest(Request):
    def do_CONNECT(self):
        services = self.server.services
        if not any(fnmatch(self.path, f"{pattern}:443") for pattern in _HOST_PATTERNS):
            services.violations.append(f"unexpected CONNECT to {self.path}")
            self.send_error(502)
            return
        self.begin(200, {})
        with services.ssl_context.wrap_socket(self.connection, server_side=True) as tls_socket:
            _ProxyRequest(tls_socket, self.client_address, self.server)
        self.close_connection = True

    def do_GET(self):
        host = self.headers["Host"]
        self.path = f"/{host}{self.path}"
        for secret, expected_host in _HOSTS_BY_SECRET.items():
            if secret in f"{self.path}\n{self.headers}" and host != expected_host:
                self.server.services.violations.append(f"{host} received {secret}")
        super().do_GET()

    def do_POST(self):
        self.do_GET()

    @property
    def query(self):
        return dict(parse_qsl(self.path.partition("?")[2], keep_blank_values=True))

    @property
    def cookies(self):
        return dict(pair.split("=", 1) for pair in self.headers.get("Cookie", "").split("; ") if pair)

    def send_json(self, value, status_code=200, headers=None):
        content_type = {"Content-Type": "application/json; charset=utf-8"}
        self.reply(status_code, json.dumps(value).encode(), content_type | (headers or {}))

    def read_form(self):
        """Return the fields and the files of a POST, or None if the body is incomplete."""
        length = int(self.headers["Content-Length"])
        body = self.rfile.read(length)
        if len(body) < length:
            return None
        environ = {"CONTENT_TYPE": self.headers["Content-Type"], "CONTENT_LENGTH": str(length)}
        environ |= {"REQUEST_METHOD": self.command, "wsgi.input": io.BytesIO(body)}
        _, fields, files = parse_form_data(environ, silent=False, stream_factory=lambda **_: io.BytesIO())
        return fields.to_dict(), files.to_dict()


def send_telegram_error(request, status_code, description="rejected", **parameters):
    body = {"ok": False, "error_code": status_code, "description": description}
    request.send_json(body | {"parameters": parameters} if parameters else body, status_code)


class FakeTelegram:
    """A fake Telegram Bot API based on tdlib/telegram-bot-api. Every chat is a forum."""

    _VIDEO_FIELDS = frozenset(
        {"chat_id", "message_thread_id", "caption", "duration", "width", "height", "supports_streaming"}
    )

    def __init__(self, server):
        self.upload_count = 0
        self.videos, self.notifications = [], []
        self.read_breakpoint = self.response_breakpoint = None
        #: Replaces the response to each complete upload.
        self.response_override = None
        #: The `retry_after` of the 429 responses to the next requests.
        self.rate_limit_delays = []
        #: Supergroup IDs by the ID of the group that was upgraded.
        self.migrated_chats = {}
        server.add(f"/api.telegram.org/bot{TELEGRAM_TOKEN}/sendVideo", self._handle_send_video)
        server.add(f"/api.telegram.org/bot{TELEGRAM_TOKEN}/sendMessage", self._handle_send_message)

    def list_notifications(self, job):
        return [fields for fields in self.notifications if job["id"] in fields["text"]]

    def _validate_destination(self, request, fields):
        """Return True if the chat accepts a message now. Otherwise respond with the error."""
        if self.rate_limit_delays:
            delay = self.rate_limit_delays.pop(0)
            send_telegram_error(request, 429, f"Too Many Requests: retry after {delay}", retry_after=delay)
        elif supergroup_id := self.migrated_chats.get(int(fields["chat_id"])):
            description = "Bad Request: group chat was upgraded to a supergroup chat"
            send_telegram_error(request, 400, description, migrate_to_chat_id=supergroup_id)
        elif fields.get("message_thread_id") == "1":
            send_telegram_error(request, 400, "Bad Request: message thread not found")
        else:
            return True
        return False

    def _handle_send_video(self, request):
        self.upload_count += 1
        if self.read_breakpoint:
            self.read_breakpoint.block_thread()
        if (form := request.read_form()) is None:
            return None
        fields, files = form
        if self.response_override:
            return self.response_override(request)
        numbers = [value for name, value in fields.items() if name not in ("caption", "supports_streaming")]
        has_valid_names = set(files) == {"video"} and {"chat_id"} <= set(fields) <= self._VIDEO_FIELDS
        if not (has_valid_names and all(re.fullmatch(r"-?\d+", number) for number in numbers)):
            return send_telegram_error(request, 400, "Bad Request")
        if len(fields.get("caption", "").encode("utf-16-le")) > 2 * 1024:
            return send_telegram_error(request, 400, "Bad Request: message caption is too long")
        video = files["video"]
        if len(data := video.read()) > 50_000_000:
            return send_telegram_error(request, 413, "Request Entity Too Large")
        if not self._validate_destination(request, fields):
            return None
        self.videos.append(Upload(fields | {"filename": video.filename, "type": video.mimetype}, data))
        if self.response_breakpoint:
            self.response_breakpoint.block_thread()
        return request.send_json({"ok": True, "result": {"message_id": 100 + len(self.videos)}})

    def _handle_send_message(self, request):
        fields, _ = request.read_form()
        if not fields.get("chat_id") or not 1 <= len(fields.get("text", "")) <= 4096:
            send_telegram_error(request, 400, "Bad Request")
        elif self._validate_destination(request, fields):
            self.notifications.append(fields)
            request.send_json({"ok": True, "result": {"message_id": 900 + len(self.notifications)}})


class FakeOpenAi:
    """A fake transcription API based on openai-python, by default with the 2027-02-26 shutdown applied."""

    def __init__(self, server):
        self.models = {"gpt-transcribe"}
        #: The accepted, and therefore billed, uploads.
        self.uploads = []
        self.response_breakpoint = None
        #: Routes that replace the response to an upload, by its index in `uploads`.
        self.response_overrides = {}
        server.add("/api.openai.com/v1/audio/transcriptions", self._handle_transcription)

    def _find_error(self, request, fields, files):
        if request.headers.get("Authorization") != f"Bearer {ASR_API_KEY}":
            return 401, "invalid_api_key"
        if fields.get("model") not in self.models:
            return 404, "model_not_found"
        if "file" not in files or not files["file"].filename.endswith(".wav"):
            return 400, "invalid_value"
        is_whisper = fields["model"] == "whisper-1"
        unsupported_names = (
            ("languages[]", "include[]") if is_whisper else ("language", "timestamp_granularities[]")
        )
        if fields.keys() & unsupported_names or (not is_whisper and fields.get("response_format") != "json"):
            return 400, "unsupported_value"
        return None

    def _handle_transcription(self, request):
        fields, files = request.read_form()
        if error := self._find_error(request, fields, files):
            return request.send_json({"error": {"message": "upstream text", "code": error[1]}}, error[0])
        index = len(self.uploads)
        self.uploads.append(Upload(fields, files["file"].read()))
        if self.response_breakpoint:
            self.response_breakpoint.block_thread()
        if index in self.response_overrides:
            return self.response_overrides[index](request)
        with wave.open(io.BytesIO(self.uploads[index].data)) as wav:
            duration = wav.getnframes() / wav.getframerate()
        if duration < 0.1:
            return request.send_json({"error": {"code": "audio_too_short"}}, 400)
        if fields.get("response_format") == "verbose_json":
            segments = [
                {"id": 0, "start": 0, "end": 2.5, "text": " Hello <there>.", "avg_logprob": -0.2},
                {"id": 1, "start": 2.5, "end": duration, "text": " 再见", "avg_logprob": -1.4},
            ]
            return request.send_json({"text": "", "language": "english", "segments": segments})
        body = {"text": f"Upload <{index}>.", "languages": [{"code": "en"}]}
        if fields.get("include[]") == "logprobs":
            body["logprobs"] = [{"token": "Upload", "logprob": -0.1}, {"logprob": -3 if index == 1 else 0}]
        return request.send_json(body)


class FakeServices:
    def __init__(self, server, directory):
        self.server = server
        self.ssl_context = create_server_context(directory, *(f"DNS:{host}" for host in _HOST_PATTERNS))
        self.env = {
            "https_proxy": server.url,
            "no_proxy": "127.0.0.1",
            "SSL_CERT_FILE": str(directory / "cert"),
            "PYTHONPATH": str(Path(sitecustomize.__file__).parent),
        }
        self._breakpoints = []
        server.RequestHandlerClass, server.services = _ProxyRequest, self
        self._create_fakes()

    def _create_fakes(self):
        self.violations = []
        self.server.routes.clear()
        self.server.seen.clear()
        self.bilibili = FakeBilibili(self.server)
        self.telegram = FakeTelegram(self.server)
        self.openai = FakeOpenAi(self.server)

    def patch_current_process(self, monkeypatch):
        """Apply the effects of `env` to the test process."""
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(socket, "getaddrinfo", sitecustomize.resolve_loopback)
        monkeypatch.setattr(http_client, "get_ssl_context", http_client.get_ssl_context.__wrapped__)

    def create_breakpoint(self):
        self._breakpoints.append(Breakpoint())
        return self._breakpoints[-1]

    def reset_state(self):
        """Unblock all request handlers, and replace the fakes with new ones."""
        for handler_breakpoint in self._breakpoints:
            handler_breakpoint.resumed.set()
        for video in self.bilibili.videos.values():
            for file in video.files.values():
                if isinstance(file, File):
                    file.release()
        self._create_fakes()

    def get_requested_hosts(self):
        return {request.path.split("/")[1] for request in self.server.seen}


@contextmanager
def serve_fake_services():
    with serve_files() as server, tempfile.TemporaryDirectory() as directory:
        services = FakeServices(server, Path(directory))
        try:
            yield services
        finally:
            services.reset_state()
