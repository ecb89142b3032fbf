import json
from functools import partial

import pytest

from hostactors.builtin_plugins.bilibili import wbi
from hostactors.builtin_plugins.bilibili.links import VideoLink, parse_link
from hostactors.util.errors import RefusedError
from tests.support.fake_bilibili import API_PREFIX, COOKIE, send_blocked, send_data
from tests.support.file_server import respond_with_redirect, respond_with_status
from tests.support.services import TELEGRAM_TOKEN

BVID = "BV1xx411c7mD"
VIEW_PATH = f"{API_PREFIX}/x/web-interface/view"
PAGELIST_PATH = f"{API_PREFIX}/x/player/pagelist"
JSON_MIME = "application/json"


def get_error(result):
    return result["status"], result["error"]


def test_signature_matches_the_published_vector():
    key_parts = ("7cd084941338484aae1ad9425b84077c", "4932caff0ff746eab6f01bf08b70ac45")
    key = wbi.derive_key(*(f"https://i0.hdslb.com/bfs/wbi/{part}.png" for part in key_parts))
    signed_query = wbi.sign_query({"foo": "114", "bar": "514", "zab": 1919810}, key, 1702204169)
    assert signed_query == "bar=514&foo=114&wts=1702204169&zab=1919810&w_rid=8f6f2b5b3d485fe1886cec6a0be8c5d4"


@pytest.mark.parametrize(
    ("text", "link"),
    [
        (BVID, VideoLink(BVID)),
        (f" bv{BVID[2:]}\r\n", VideoLink(BVID)),
        ("AV170001", VideoLink("av170001")),
        (f"https://www.bilibili.com/video/{BVID}/?spm_id_from=333.1&p=12#reply", VideoLink(BVID, 12)),
        ("HTTP://M.BILIBILI.COM/video/av2?p=1000", VideoLink("av2", 1000)),
        (f"bilibili.com/video/{BVID}", VideoLink(BVID)),
    ],
)
def test_parse_link_accepts_common_forms(text, link):
    assert parse_link(text) == link


@pytest.mark.parametrize(
    "text",
    [
        "cats",
        "av0",
        f"{BVID}x",
        f"{BVID} {BVID}",
        f"https://www.bilibili.com.example.test/video/{BVID}",
        f"https://www.bilibili.com@example.test/video/{BVID}",
        f"https://www.bilibili.com:8443/video/{BVID}",
        "https://live.bilibili.com/1",
        *(f"https://www.bilibili.com/video/{BVID}?{query}" for query in ("p=0", "p=1001", "p=", "p=1&p=2")),
    ],
)
def test_parse_link_rejects_other_text(text):
    with pytest.raises(RefusedError) as exception_info:
        parse_link(text)
    assert exception_info.value.code == "invalid_media_link"


def test_lookup_returns_metadata_within_its_size_limits(bot, site):
    video = site.add_video("猫 & <b>", part_count=25)
    video.view["desc"] = "x" + "🐱" * 600
    lookup = bot.call_tool("lookup_video", input=f"https://www.bilibili.com/video/av{video.view['aid']}?p=23")
    assert lookup.pop("videoReference")
    assert lookup == {
        "platform": "bilibili",
        "url": f"https://www.bilibili.com/video/{video.bvid}?p=23",
        "aid": video.view["aid"],
        "bvid": video.bvid,
        "title": "猫 & <b>",
        "description": "x" + "🐱" * 499,
        "author": {"id": 7, "name": "Uploader", "url": "https://space.bilibili.com/7"},
        "durationSeconds": 150,
        "publishedAt": "2023-11-14T22:13:20Z",
        "selectedPart": 23,
        "parts": [
            {"part": part_number, "title": f"Part {part_number}", "durationSeconds": 6}
            for part_number in range(1, 21)
        ],
        "partCount": 25,
        "partsTruncated": True,
        "descriptionTruncated": True,
    }
    missing_part = bot.call_tool("lookup_video", input=f"bilibili.com/video/{video.bvid}?p=26")
    assert get_error(missing_part) == ("invalid_request", "invalid_media_link")


def test_short_link_is_resolved_without_requesting_its_target(bot, site, services):
    video = site.add_video(part_count=2)
    second_link = site.add_short_link(
        "hop", f"https://m.bilibili.com/video/{video.bvid}?p=2&share_source=copy"
    )
    assert bot.call_tool("lookup_video", input=site.add_short_link("abc", second_link))["selectedPart"] == 2

    external_link = site.add_short_link("away", "https://elsewhere.test/")
    assert get_error(bot.call_tool("lookup_video", input=external_link)) == (
        "invalid_request",
        "invalid_media_link",
    )
    loop_link = site.add_short_link("loop", "/loop")
    assert get_error(bot.call_tool("lookup_video", input=loop_link)) == ("upstream_error", "invalid_response")
    assert len(services.server.requests("/b23.tv/loop")) == 4
    assert services.get_requested_hosts() == {"b23.tv", "api.bilibili.com"}


def test_upstream_failures_map_to_distinct_statuses(bot, site, services):
    other_view = site.add_video().view
    oversized_body = json.dumps(
        {"code": 0, "data": other_view | {"bvid": BVID, "desc": "x" * 2**21}}
    ).encode()
    invalid_response = ("upstream_error", "invalid_response")
    for route, expected in [
        (respond_with_status(401), ("forbidden", "forbidden")),
        (respond_with_status(403), ("forbidden", "forbidden")),
        (respond_with_status(404), ("unavailable", "unavailable")),
        (respond_with_status(412), ("rate_limited", "rate_limited")),
        (respond_with_status(429), ("rate_limited", "rate_limited")),
        *(
            (partial(send_data, data=None, code=code), ("rate_limited", "rate_limited"))
            for code in (-352, -401, -412, -503, -509, -799)
        ),
        (lambda request: send_data(request, None, -404), ("upstream_error", "api_rejected")),
        (lambda request: send_data(request, other_view), invalid_response),
        (lambda request: send_data(request, {"bvid": BVID}), invalid_response),
        (respond_with_status(200, b'{"code":-1}', Content_Type="text/html"), invalid_response),
        (respond_with_status(200, b"[" * 100_000, Content_Type=JSON_MIME), invalid_response),
        (respond_with_status(200, oversized_body, Content_Type=JSON_MIME), invalid_response),
        (respond_with_status(500), invalid_response),
        (respond_with_redirect("https://elsewhere.test/"), invalid_response),
        (respond_with_redirect("http://api.bilibili.com/x/web-interface/nav"), invalid_response),
    ]:
        services.server.add(VIEW_PATH, route)
        services.server.add(PAGELIST_PATH, route)
        result = bot.call_tool("lookup_video", input=BVID)
        assert get_error(result) == expected
        assert "upstream text" not in result["message"]
    assert {request.path for request in services.server.seen} == {
        f"{VIEW_PATH}?bvid={BVID}",
        f"/www.bilibili.com/video/{BVID}?p=1",
        f"{PAGELIST_PATH}?bvid={BVID}",
    }


def test_cookie_setting_accepts_common_forms(bot, site, services):
    video = site.add_video()
    for cookie in (
        f"\ufeffCookie: {COOKIE};\r\n",
        COOKIE.replace("; ", "\r\n"),
        f"  {COOKIE.replace(' ', '')} ",
    ):
        bot.save_settings(cookie=cookie)
        bot.call_tool("lookup_video", input=video.bvid)
        assert services.server.seen[-1].headers["Cookie"] == COOKIE
    for cookie in ("only-the-value", "SESSDATA=cut…off"):
        bot.save_settings(cookie=cookie)
        assert bot.call_tool("lookup_video", input=video.bvid)["error"] == "configuration_required"


def test_transcript_is_paginated_and_fetched_once(bot, site, services):
    video = site.add_video()
    site.add_subtitles(video, "zh-CN", ["一"])
    site.add_subtitles(video, "ai-en", [f"Line {index}" for index in range(45)])
    with bot.open_session(isAdmin=False) as session:
        reference = session.call_tool("lookup_video", input=video.bvid)["videoReference"]
        track_list = session.call_tool("list_subtitles", videoReference=reference)
        assert (track_list["status"], track_list["total"], track_list["truncated"]) == ("available", 2, False)
        sources = [(track["language"], track["source"]) for track in track_list["tracks"]]
        assert sources == [("zh-CN", "platform_cc"), ("ai-en", "platform_auto")]
        assert "SIGNED" not in json.dumps(track_list)

        track = track_list["tracks"][1]["reference"]
        first_page = session.call_tool("read_transcript", trackReference=track, limit=40)
        last_page = session.call_tool(
            "read_transcript", trackReference=track, offset=first_page["nextOffset"]
        )
        assert [cue["text"] for cue in first_page["cues"] + last_page["cues"]] == [
            f"Line {index}" for index in range(45)
        ]
        assert (first_page["hasMore"], last_page["hasMore"], last_page["source"]) == (
            True,
            False,
            "platform_auto",
        )
        filtered_page = session.call_tool("read_transcript", trackReference=track, query="LINE 44")
        assert filtered_page["cues"] == [
            {"cueIndex": 44, "startMs": 88_000, "endMs": 89_500, "text": "Line 44"}
        ]
    assert sum("hdslb" in request.path for request in services.server.seen) == 1


def test_subtitle_status_none_requires_a_valid_login(make_bot, site):
    video, logged_in_bot = site.add_video(), make_bot()

    def get_subtitle_status(bot):
        return bot.call_tool("list_subtitles", input=video.bvid)["status"]

    assert get_subtitle_status(make_bot(cookie=None)) == "authentication_unconfirmed"
    assert get_subtitle_status(make_bot(cookie="SESSDATA=stale")) == "login_required"
    assert get_subtitle_status(logged_in_bot) == "none"
    video.player["need_login_subtitle"] = True
    assert get_subtitle_status(logged_in_bot) == "login_required"


def test_read_transcript_without_a_cookie_names_the_login_command(make_bot, site):
    result = make_bot(cookie=None).call_tool("read_transcript", input=site.add_video().bvid)
    assert get_error(result) == ("forbidden", "login_required")
    assert "plugin login command" in result["message"]


def test_subtitle_url_outside_the_allowlist_is_rejected(bot, site, services):
    video = site.add_video()
    site.add_subtitles(video, "en", ["Hello"])["subtitle_url"] = "//elsewhere.test/en.json"
    assert get_error(bot.call_tool("read_transcript", input=video.bvid)) == (
        "upstream_error",
        "invalid_response",
    )
    assert services.get_requested_hosts() == {"api.bilibili.com"}


def test_references_are_bounded_and_scoped_to_their_session(bot, site):
    video = site.add_video(part_count=21)
    with bot.open_session() as session:
        lookups = [session.call_tool("lookup_video", input=f"{video.bvid}?p={part}") for part in range(1, 22)]
        assert get_error(lookups[20]) == ("invalid_request", "reference_limit")
        assert session.call_tool("lookup_video", input=video.bvid) == lookups[0]
        other_session_result = bot.call_tool("list_subtitles", videoReference=lookups[0]["videoReference"])
        assert get_error(other_session_result) == ("invalid_request", "invalid_reference")
        wrong_kind_result = session.call_tool("read_transcript", trackReference=lookups[0]["videoReference"])
        assert get_error(wrong_kind_result) == ("invalid_request", "invalid_reference")
        assert get_error(session.call_tool("list_subtitles")) == ("invalid_request", "invalid_arguments")


def test_cli_reads_a_transcript_in_one_call(bot, site):
    video = site.add_video()
    site.add_subtitles(video, "zh-CN", ["你好"])
    site.add_subtitles(video, "en-US", ["Hello"])
    arguments = (
        "call",
        "bilibili",
        "read_transcript",
        f"input={video.bvid}",
        "language=en-us",
        "--bot",
        bot.name,
    )
    assert "Hello" in bot.host.run(*arguments).stdout


def test_link_search_returns_one_video(bot, site):
    video = site.add_video(part_count=2)
    with bot.open_session(isAdmin=False) as session:
        [item] = session.call_tool("search", scope="bilibili", query=f"{video.bvid}?p=2")["items"]
        assert (item["id"], item["fields"]["subtitleSource"]) == (f"{video.bvid}:2", "not_requested")
        content = json.loads(session.call_tool("read_reference", reference=item["reference"])["content"])
        assert content["videoReference"] == item["fields"]["videoReference"]
        assert (
            session.call_tool("list_subtitles", videoReference=content["videoReference"])["status"] == "none"
        )
        assert session.call_tool("search", scope="bilibili", query="cats")["status"] == "invalid_request"


def add_search_results(site, count):
    site.search_results += [
        {
            "type": "video",
            "bvid": f"BV1video{index:04}",
            "title": f'<em class="keyword">猫</em> &amp; {index}',
        }
        | {
            "author": "A",
            "description": "猫 cats/dogs",
            "duration": "75:3",
            "pubdate": 0,
            "play": index or "--",
        }
        for index in range(count)
    ]


@pytest.mark.parametrize("limit", [7, 20])
def test_keyword_search_returns_each_result_once(make_bot, site, limit):
    add_search_results(site, 47)
    site.search_results[21] |= {"type": "ketang", "bvid": "", "pubdate": None}
    pages = []
    with make_bot(cookie=None).open_session(isAdmin=False) as session:
        while not pages or pages[-1]["hasMore"]:
            request = {"scope": "bilibili_search", "query": "猫 (cats)/dogs!", "limit": limit}
            pages.append(session.call_tool("search", **request, page=len(pages) + 1))
        assert session.call_tool("search", **request, page=len(pages) + 1)["status"] == "empty"
        assert session.call_tool("search", **request, page=10_000)["status"] == "empty"
        assert session.call_tool("search", scope="bilibili_search", query="birds")["status"] == "empty"
    items = [item for page in pages for item in page["items"]]
    assert [item["title"] for item in items] == [f"猫 & {index}" for index in range(47) if index != 21]
    assert len(pages) == -(-47 // limit)
    expected = {"author": "A", "durationSeconds": 4503, "publishedAt": "1970-01-01T00:00:00Z", "views": None}
    assert items[0]["fields"] == expected


@pytest.mark.parametrize("error_code", [0, -352, -403])
def test_rotated_signing_key_is_refetched_and_blocking_is_reported(bot, site, services, error_code):
    site.signature_error_code = error_code
    add_search_results(site, 1)
    request = {"scope": "bilibili_search", "query": "猫", "filters": {"order": "newest"}}
    assert [bot.call_tool("search", **request)["status"] for _ in range(2)] == ["ok", "ok"]
    assert "order=pubdate" in services.server.seen[-1].path
    site.rotate_key()
    assert bot.call_tool("search", **request)["status"] == "ok"
    assert len(services.server.requests(f"{API_PREFIX}/x/web-interface/nav")) == 2

    for route in (
        respond_with_status(412),
        lambda request: send_data(request, {"v_voucher": "voucher_2"}),
        partial(send_data, data=None, code=-352),
    ):
        services.server.add(f"{API_PREFIX}/x/web-interface/wbi/search/type", route)
        assert bot.call_tool("search", **request)["status"] == "rate_limited"


def test_lookups_create_no_job_and_request_no_stream(bot, site, services):
    video = site.add_video()
    add_search_results(site, 1)
    with bot.open_session() as session:
        assert {"download_video", "transcribe_audio"} <= set(session.tools)
        assert session.call_tool("lookup_video", input=video.bvid)["bvid"] == video.bvid
        assert session.call_tool("list_subtitles", input=video.bvid)["status"] == "none"
        assert session.call_tool("read_transcript", input=video.bvid)["status"] == "none"
        assert session.call_tool("search", scope="bilibili", query=video.bvid)["status"] == "ok"
        assert session.call_tool("search", scope="bilibili_search", query="猫")["status"] == "ok"
    assert bot.host.run_command("check_bot_plugin", bot=bot.name, pluginId="bilibili")["success"]
    assert bot.list_jobs() == []
    assert services.get_requested_hosts() == {"api.bilibili.com"}
    assert not services.server.requests(f"{API_PREFIX}/x/player/wbi/playurl")


@pytest.mark.parametrize(
    ("settings", "expected_text"),
    [
        ({"cookie": "SESSDATA=stale"}, "plugin login"),
        ({"cookie": None}, "plugin login"),
        ({"asrCostPerMinute": 0}, "asrCostPerMinute"),
        ({"asrBaseUrl": "http://speech.test/v1"}, "asrBaseUrl"),
        ({"downloadCacheMb": 91}, "at least 92"),
    ],
)
def test_check_names_the_invalid_setting(make_bot, settings, expected_text):
    bot = make_bot(**settings)
    result = bot.host.run_command("check_bot_plugin", bot=bot.name, pluginId="bilibili")
    assert not result["success"]
    assert expected_text in result["error"]["message"]


def test_check_uses_a_token_saved_after_the_configuration(make_bot):
    # The cache is large enough only if Telegram's 50 MB limit applies.
    bot = make_bot(token=None, downloadMaxMb=200, downloadCacheMb=150)
    arguments = {"bot": bot.name, "pluginId": "bilibili"}
    assert not bot.host.run_command("check_bot_plugin", **arguments)["success"]
    bot.set_token(TELEGRAM_TOKEN)
    assert bot.host.run_command("check_bot_plugin", **arguments)["success"]


def test_blocked_view_endpoint_falls_back_to_the_video_page(bot, site, services):
    video = site.add_video(part_count=2)
    site.add_video_page(video)
    with bot.open_session() as session:
        expected = session.call_tool("lookup_video", input=f"{video.bvid}?p=2")
        services.server.add(VIEW_PATH, send_blocked)
        assert session.call_tool("lookup_video", input=f"{video.bvid}?p=2") == expected
    assert bot.wait_for_outcome(bot.call_tool("download_video", sourceUrl=video.bvid)) == ("completed", None)


def test_pagelist_fallback_reads_subtitles_but_cannot_authorize_a_download(bot, site, services):
    video = site.add_video(part_count=2)
    site.add_subtitles(video, "ai-zh", [])["subtitle_url"] = ""
    site.add_subtitles(video, "en", ["Hello"])
    services.server.add(VIEW_PATH, send_blocked)
    for link_text in (video.bvid, f"av{video.view['aid']}"):
        lookup = bot.call_tool("lookup_video", input=link_text)
        assert (lookup["metadataUnavailable"], lookup["partCount"], "title" in lookup) == (True, 2, False)
        assert bot.call_tool("read_transcript", input=link_text)["cues"][0]["text"] == "Hello"
    assert bot.call_tool("search", scope="bilibili", query=video.bvid)["items"][0]["title"] == "Part 1"
    assert bot.call_tool("download_video", sourceUrl=video.bvid)["error"] == "rate_limited"
