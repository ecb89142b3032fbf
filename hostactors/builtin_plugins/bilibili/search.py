"""Keyword search. Bilibili's page size is 20, so a requested page is sliced from one or two of its pages."""

import html
import re
from contextlib import suppress
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from hostactors.builtin_plugins.bilibili.api import ApiClient
from hostactors.builtin_plugins.bilibili.links import VideoLink
from hostactors.builtin_plugins.bilibili.videos import Bvid, UnixSeconds, format_timestamp
from hostactors.session_plugins.runtime import Filter, Provider, SearchRequest

_PAGE_SIZE = 20
_RESULTS_MAX = 1000
_SORT_ORDERS = {"relevance": "totalrank", "views": "click", "newest": "pubdate"}

KEYWORD_PROVIDER = Provider(
    id="keyword",
    scope="bilibili_search",
    description="Keyword search of Bilibili videos. An item's url is valid input for the plugin's tools.",
    pagination="native",
    filters={"order": Filter("string", "Default: relevance.", values=list(_SORT_ORDERS))},
)


class _VideoResult(Struct, frozen=True):
    type: Literal["video"]
    bvid: Bvid
    title: str
    author: str = ""
    description: str = ""
    duration: str = ""
    pubdate: UnixSeconds = 0
    #: The view count, or "--" if it is hidden.
    play: int | str | None = None


class _ResultPage(Struct, frozen=True, rename="camel"):
    num_results: Annotated[int, Meta(ge=0)]
    result: list[object] | None = None


async def search_videos(client: ApiClient, request: SearchRequest) -> dict[str, object]:
    order = _SORT_ORDERS[str((request.filters or {}).get("order", "relevance"))]
    query = {"search_type": "video", "keyword": request.query, "order": order}
    start, end = (request.page - 1) * request.limit, request.page * request.limit
    total, items = _RESULTS_MAX, []
    for page_offset in range(start - start % _PAGE_SIZE, end, _PAGE_SIZE):
        if page_offset >= total:
            break
        await client.ensure_device_cookie()
        pagination = {"page": page_offset // _PAGE_SIZE + 1, "page_size": _PAGE_SIZE}
        page = await client.get_signed_data(
            "/x/web-interface/wbi/search/type", query | pagination, _ResultPage
        )
        total = min(page.num_results, total)
        # Courses and advertisements are filtered after indexing, so that pages have no overlaps or gaps.
        for index, result in enumerate((page.result or [])[:_PAGE_SIZE], page_offset):
            if start <= index < min(end, total):
                with suppress(msgspec.ValidationError):
                    items.append(_build_item(msgspec.convert(result, _VideoResult)))
    return {"status": "ok", "items": items, "hasMore": end < total}


def _build_item(result: _VideoResult) -> dict[str, object]:
    duration = re.fullmatch(r"([0-9]{1,6}):([0-9]{1,2})", result.duration)
    return {
        "id": f"{result.bvid}:1",
        "title": _strip_highlighting(result.title),
        "summary": _strip_highlighting(result.description),
        "url": VideoLink(result.bvid).url,
        "fields": {
            "author": result.author,
            "durationSeconds": 60 * int(duration[1]) + int(duration[2]) if duration else None,
            "publishedAt": format_timestamp(result.pubdate),
            "views": result.play if isinstance(result.play, int) else None,
        },
    }


def _strip_highlighting(markup: str) -> str:
    return html.unescape(re.sub(r"</?em\b[^<>]*>", "", markup))
