"""A fake of Bilibili's web API, passport and CDN, based on bilibili-API-collect and yt-dlp's extractor."""

import functools
import hashlib
import json
import re
import secrets
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from tests.support.file_server import File, respond_with_redirect
from tests.support.media import run_ffmpeg

API_PREFIX = "/api.bilibili.com"
USER_ID = 20250101
SESSDATA = "5e55da7a%2C1893456000%2Cfake%2Aid"
COOKIE = f"SESSDATA={SESSDATA}; bili_jct=0123456789abcdef0123456789abcdef; DedeUserID={USER_ID}"
DURATION_SECONDS = 6

_SITE_ORIGIN = "https://www.bilibili.com"
_CHROME_VERSION_MIN = 153
_KEY_PERMUTATION = (
    "46 47 18 2 53 8 23 32 15 50 10 31 58 3 45 35 27 43 5 49 33 9 42 19 29 28 14 39 12 38 41 13 "
    "37 48 7 16 24 55 40 61 26 17 0 1 60 51 30 4 22 25 54 21 56 59 6 63 57 62 11 36 20 34 44 52"
)


@functools.cache
def encode_dash_stream(filter_graph, *options):
    """Return a single-track fragmented MP4 of the lavfi `filter_graph`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "stream.m4s")
        run_ffmpeg("-f", "lavfi", "-i", filter_graph, *options, "-movflags", "+dash", "-f", "mp4", path)
        return path.read_bytes()


def encode_video(size="160x90", seconds=DURATION_SECONDS, codec="libx264"):
    return encode_dash_stream(f"testsrc=d={seconds}:s={size}:r=5", "-c:v", codec, "-pix_fmt", "yuv420p")


def encode_audio(seconds=DURATION_SECONDS, expression="sin(440*2*PI*t)/2"):
    return encode_dash_stream(f"aevalsrc='{expression}':d={seconds}", "-ac", "2", "-c:a", "aac")


def encode_large_video(size_bytes):
    """Return an H.264 stream that constant-bitrate padding brings to about `size_bytes`."""
    bitrate = str(8 * size_bytes // DURATION_SECONDS)
    options = ("-b:v", bitrate, "-maxrate", bitrate, "-bufsize", "1M", "-x264-params", "nal-hrd=cbr")
    return encode_dash_stream(f"testsrc=d={DURATION_SECONDS}:s=160x90:r=100", "-c:v", "libx264", *options)


def send_data(request, data, code=0):
    request.send_json({"code": code, "message": "upstream text", "ttl": 1, "data": data})


def send_blocked(request):
    request.send_json({"code": -412, "message": "request was banned"}, 412)


def _has_browser_headers(request):
    version = re.search(r" Chrome/(\d+)\.", request.headers.get("User-Agent", ""))
    has_referer = request.headers.get("Referer") == f"{_SITE_ORIGIN}/"
    return has_referer and version and int(version[1]) >= _CHROME_VERSION_MIN


def _has_fingerprint(query):
    if not {"dm_img_list", "dm_img_str", "dm_cover_img_str", "dm_img_inter"} <= set(query):
        return False
    return " " not in query["dm_img_inter"] and set(json.loads(query["dm_img_inter"])) == {"ds", "wh", "of"}


@dataclass
class FakeVideo:
    #: The `data` of the endpoints view, playurl and player/wbi/v2.
    view: dict
    playback: dict
    player: dict
    #: The route of each stream, by "audio" or by video height.
    files: dict = field(default_factory=dict)

    @property
    def bvid(self):
        return self.view["bvid"]


class FakeBilibili:
    def __init__(self, server):
        self._server = server
        self.videos = {}
        self.search_results = []
        self.login_code = 86101
        #: Whether a successful poll returns a ticket URL instead of cookies.
        self.uses_ticket = False
        self.login_cookies = COOKIE.split("; ")
        self.qr_key = secrets.token_hex(16)
        self.qr_url = f"https://account.bilibili.com/h5/account-h5/auth/scan-web?qrcode_key={self.qr_key}"
        #: The code of the response to an invalid signature. Both 0 and -352 are documented.
        self.signature_error_code = 0
        self.rotate_key()
        qr_prefix = "/passport.bilibili.com/x/passport-login/web/qrcode"
        server.routes |= {
            f"{API_PREFIX}/x/web-interface/nav": self._handle_nav,
            f"{API_PREFIX}/x/web-interface/view": self._handle_view,
            f"{API_PREFIX}/x/player/pagelist": self._handle_pagelist,
            f"{API_PREFIX}/x/player/wbi/v2": self._handle_player,
            f"{API_PREFIX}/x/player/wbi/playurl": self._handle_playurl,
            f"{API_PREFIX}/x/frontend/finger/spi": lambda request: send_data(request, {"b_3": "ID-3infoc"}),
            f"{API_PREFIX}/x/web-interface/wbi/search/type": self._handle_search,
            f"{qr_prefix}/generate": self._handle_generate,
            f"{qr_prefix}/poll": self._handle_poll,
            "/passport.biligame.com/x/passport-login/web/crossDomain": self._handle_ticket,
        }

    def rotate_key(self):
        self._key_parts = secrets.token_hex(16), secrets.token_hex(16)

    def add_video(self, title="A video", *, seconds=DURATION_SECONDS, part_count=1, streams=None, audio=None):
        """Add a video. `streams` maps heights to H.264 stream bytes, and `audio` is the AAC stream."""
        aid = 1000 + len(self.videos)
        pages = [
            {"page": page, "cid": 10_000 * aid + page, "part": f"Part {page}", "duration": seconds}
            for page in range(1, part_count + 1)
        ]
        view = {"aid": aid, "bvid": f"BV1video{aid}", "title": title, "desc": "About it.", "pages": pages}
        view |= {"duration": part_count * seconds, "pubdate": 1_700_000_000, "rights": {"download": 1}}
        view |= {"owner": {"mid": 7, "name": "Uploader"}}
        video = FakeVideo(view, {"timelength": 1000 * seconds - 300}, {"subtitle": {"subtitles": []}})
        video.playback["dash"] = {
            "audio": [self._add_stream(video, "audio", audio or encode_audio(), "audio/mp4", "mp4a.40.2")],
            "video": [
                self._add_stream(video, height, body, "video/mp4", "avc1.64001E")
                | {"width": height * 16 // 9, "height": height}
                for height, body in (streams or {90: encode_video()}).items()
            ],
        }
        self.videos[video.bvid] = video
        return video

    def add_video_page(self, video):
        html = f"<script>window.__INITIAL_STATE__={json.dumps({'videoData': video.view})};start()</script>"
        path = f"/video/{video.bvid}"
        self._server.add(f"/www.bilibili.com{path}", respond_with_redirect(f"{path}/"))
        self._server.add(f"/www.bilibili.com{path}/", File(html.encode(), "text/html"))

    def add_subtitles(self, video, language, lines):
        path = f"/aisubtitle.hdslb.com/bfs/{video.bvid}/{language}.json"
        body = [
            {"from": 2 * index, "to": 2 * index + 1.5, "content": line} for index, line in enumerate(lines)
        ]
        self._server.add(path, lambda request: request.send_json({"body": body}))
        track = {"lan": language, "lan_doc": language.upper(), "subtitle_url": f"/{path}?auth_key=SIGNED"}
        video.player["subtitle"]["subtitles"].append(track)
        return track

    def add_short_link(self, token, location):
        self._server.add(f"/b23.tv/{token}", respond_with_redirect(location))
        return f"https://b23.tv/{token}"

    def _add_stream(self, video, name, body, mime, codecs):
        host = "upos-hz-mirrorakam.akamaized.net" if name == "audio" else "upos-sz-mirror.bilivideo.com"
        path = f"/{host}/{video.bvid}/{name}.m4s"
        video.files[name] = File(body, mime)

        def serve_stream(request):
            has_bounded_range = re.fullmatch(r"bytes=\d+-\d+", request.headers.get("Range", ""))
            if has_bounded_range and _has_browser_headers(request) and request.query == {"upsig": "SIGNED"}:
                return video.files[name](request)
            return request.reply(403)

        self._server.add(path, serve_stream)
        url = f"https:/{path}?upsig=SIGNED"
        stream = {"baseUrl": url, "base_url": url, "mimeType": mime, "codecs": codecs}
        return stream | {"bandwidth": 8 * len(body) // DURATION_SECONDS}

    def _is_logged_in(self, request):
        return request.cookies.get("SESSDATA") == SESSDATA

    def _verify_signature(self, request):
        """Return True if the WBI signature is valid. Otherwise respond with a captcha voucher."""
        query = request.query
        signature = query.pop("w_rid", None)
        key = "".join("".join(self._key_parts)[int(index)] for index in _KEY_PERMUTATION.split())[:32]
        values = {name: re.sub(r"[!'()*]", "", value) for name, value in query.items()}
        text = "&".join(f"{name}={quote(values[name], safe='')}" for name in sorted(values))
        is_recent = abs(int(query.get("wts", 0)) - time.time()) < 120
        if is_recent and signature == hashlib.md5((text + key).encode()).hexdigest():
            return True
        send_data(
            request, None if self.signature_error_code else {"v_voucher": "1"}, self.signature_error_code
        )
        return False

    def _find_video(self, request):
        """Return the video that the query identifies. Otherwise respond with code -404."""
        query = request.query
        for video in self.videos.values():
            has_id = query.get("bvid") == video.bvid or query.get("aid") == str(video.view["aid"])
            if has_id and query.get("cid") in (None, *(str(page["cid"]) for page in video.view["pages"])):
                return video
        return send_data(request, None, -404)

    def _handle_nav(self, request):
        img_url, sub_url = (f"https://i0.hdslb.com/bfs/wbi/{part}.png" for part in self._key_parts)
        data = {"wbi_img": {"img_url": img_url, "sub_url": sub_url}}
        if self._is_logged_in(request):
            return send_data(request, data | {"isLogin": True, "mid": USER_ID, "uname": "看客"})
        return send_data(request, data | {"isLogin": False}, -101)

    def _handle_view(self, request):
        if video := self._find_video(request):
            send_data(request, video.view)

    def _handle_pagelist(self, request):
        if video := self._find_video(request):
            send_data(request, video.view["pages"])

    def _handle_player(self, request):
        if video := self._find_video(request):
            send_data(
                request, video.player if self._is_logged_in(request) else {"subtitle": {"subtitles": []}}
            )

    def _handle_playurl(self, request):
        if request.headers.get("Origin") != _SITE_ORIGIN or not _has_fingerprint(request.query):
            send_blocked(request)
        elif not _has_browser_headers(request):
            send_data(request, None, -352)
        elif self._verify_signature(request) and (video := self._find_video(request)):
            uses_dash = int(request.query.get("fnval", 1)) & 16 and self._is_logged_in(request)
            send_data(request, video.playback if uses_dash else video.playback | {"dash": None, "durl": []})

    def _handle_search(self, request):
        if "buvid3" not in request.cookies or not _has_browser_headers(request):
            send_blocked(request)
        elif self._verify_signature(request):
            keyword, page = request.query["keyword"], int(request.query["page"])
            matches = [result for result in self.search_results if keyword in result["description"]][:1000]
            data = {"page": page, "pagesize": 20, "numResults": len(matches)}
            results = matches[20 * (page - 1) : 20 * page]
            send_data(request, data | {"result": results} if results else data)

    def _handle_generate(self, request):
        send_data(request, {"url": self.qr_url, "qrcode_key": self.qr_key})

    def _handle_poll(self, request):
        code = self.login_code if request.query.get("qrcode_key") == self.qr_key else 86038
        url = "" if code else "https://passport.biligame.com/x/passport-login/web/crossDomain?ticket=T"
        body = json.dumps({"code": 0, "data": {"url": url, "code": code}}).encode()
        cookies = [] if code or self.uses_ticket else self.login_cookies
        _send_with_cookies(request, 200, cookies, ("Content-Type", "application/json"), body)

    def _handle_ticket(self, request):
        if request.query != {"ticket": "T"}:
            return request.reply(403)
        return _send_with_cookies(request, 302, self.login_cookies, ("Location", f"{_SITE_ORIGIN}/"), b"")


def _send_with_cookies(request, status_code, cookies, header, body):
    request.send_response(status_code)
    for cookie in cookies:
        request.send_header("Set-Cookie", f"{cookie}; Path=/; Domain=bilibili.com; HttpOnly; Secure")
    request.send_header(*header)
    request.send_header("Content-Length", str(len(body)))
    request.end_headers()
    request.send(body)
