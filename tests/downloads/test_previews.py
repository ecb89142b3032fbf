import pytest

from hostactors.util.errors import RefusedError
from tests.downloads.engine.helpers import make_random_bytes
from tests.downloads.harness import make_captured_resource, make_collection, make_resource, open_harness
from tests.support.media import probe_media, remux_sample, run_ffmpeg

IMAGE_BYTES = make_random_bytes(2500)


async def read_preview(harness, resource):
    chunks = [await harness.resource_service.previews.read_resource_chunk(resource, 0)]
    while chunks[-1].next_offset:
        chunks.append(
            await harness.resource_service.previews.read_resource_chunk(resource, chunks[-1].next_offset)
        )
    return chunks[0].mime, b"".join(chunk.data for chunk in chunks)


async def test_preview_is_fetched_once_with_the_tracks_headers_and_saves_nothing(tmp_path, server):
    async with open_harness(tmp_path, preview_read_bytes_max=1000) as harness:
        [resource] = await harness.publish_resources(
            make_resource("g", server.add("/f", IMAGE_BYTES), mime="image/png", headers={"Cookie": "c"})
        )
        assert await read_preview(harness, resource) == ("image/png", IMAGE_BYTES)
        assert [seen_request.headers["Cookie"] for seen_request in server.seen] == [
            "c"
        ] and harness.list_files() == []


async def test_file_above_the_preview_limit_is_previewed_after_its_download(tmp_path, server):
    async with open_harness(tmp_path, preview_bytes_max=1000) as harness:
        [resource] = await harness.publish_resources(
            make_resource("g", server.add("/f", IMAGE_BYTES), mime="video/mp4", extension=".mp4")
        )
        with pytest.raises(RefusedError, match="Download it first"):
            await read_preview(harness, resource)
        await harness.wait_for_task((await harness.resource_service.start_download(resource)).id)
        assert await read_preview(harness, resource) == ("video/mp4", IMAGE_BYTES)


async def test_scriptable_types_have_no_preview(harness, server):
    url = server.add("/f", b"<svg/>")
    svg = make_resource("svg", url, mime="image/svg+xml", extension=".svg", resource={"kind": "image"})
    for resource in await harness.publish_resources(
        svg, make_resource("html", url, mime="text/html"), make_collection("empty")
    ):
        with pytest.raises(RefusedError, match="no preview"):
            await read_preview(harness, resource)


async def test_preview_sends_the_headers_of_the_plan(harness, server):
    async def create_plan(resource):
        url = resource["tracks"][0]["url"]
        return {
            "inputs": [{"id": "a", "executor": "http-file", "url": url, "headers": {"X-Client": "viewer"}}]
        }

    harness.hook_functions["createDownloadPlan"] = create_plan
    [resource] = await harness.publish_resources(
        make_resource("g", server.add("/f", IMAGE_BYTES), mime="image/png")
    )
    assert await read_preview(harness, resource) == ("image/png", IMAGE_BYTES)
    assert [request.headers["X-Client"] for request in server.seen] == ["viewer"]


@pytest.mark.parametrize("planned_ids", [None, ["v", "a"], ["v"]], ids=["no hook", "mux", "audio omitted"])
async def test_paired_preview_has_video_and_audio(harness, server, tmp_path, planned_ids):
    async def create_plan(resource):
        inputs = [{"id": name, "executor": "http-file", "url": urls[name]} for name in planned_ids]
        step = {"id": "mux", "executor": "builtin.media.mux", "inputs": planned_ids}
        return {"inputs": inputs, "pipeline": [step], "output": {"input": "mux", "extension": ".mp4"}}

    source, urls = remux_sample(tmp_path, "clip.mp4") / "clip.mp4", {}
    for name, option in ("v", "-an"), ("a", "-vn"):
        run_ffmpeg("-i", source, option, "-c", "copy", tmp_path / f"{name}.mp4")
        urls[name] = server.add(f"/{name}", (tmp_path / f"{name}.mp4").read_bytes())
    if planned_ids:
        harness.hook_functions["createDownloadPlan"] = create_plan
    tracks = [{"id": name, "url": url, "extension": ".mp4"} for name, url in urls.items()]
    preview = {"renderer": "video", "trackId": "v", "audioTrackId": "a"}
    [resource] = await harness.publish_resources(
        {"groupKey": "g", "kind": "media.video", "tracks": tracks, "preview": preview}
    )
    mime, data = await read_preview(harness, resource)
    (tmp_path / "preview.mp4").write_bytes(data)
    assert (mime, probe_media(tmp_path / "preview.mp4")[0]) == ("video/mp4", ["audio", "video"])
    assert harness.hook_options["selectedTrackIds"] == ["v", "a"]


async def test_preview_track_is_fetched_if_the_plan_downloads_another_track(harness, server):
    async def create_plan(resource):
        return {
            "inputs": [{"id": "a", "executor": "http-file", "url": tracks[0]["url"], "extension": ".zip"}]
        }

    harness.hook_functions["createDownloadPlan"] = create_plan
    tracks = [
        {"id": "archive", "url": server.add("/archive", b"PK\0")},
        {"id": "cover", "url": server.add("/cover", IMAGE_BYTES), "mime": "image/png"},
    ]
    preview = {"renderer": "image", "trackId": "cover"}
    [resource] = await harness.publish_resources(
        {"groupKey": "g", "kind": "file.zip", "tracks": tracks, "preview": preview}
    )
    await harness.wait_for_task((await harness.resource_service.start_download(resource)).id)
    assert "selectedTrackIds" not in harness.hook_options
    assert await read_preview(harness, resource) == ("image/png", IMAGE_BYTES)


@pytest.mark.parametrize(
    ("renderer", "mime", "expected_mime"),
    [
        ("text", "text/html; charset=GBK", "text/plain; charset=gbk"),
        ("text", "image/svg+xml", "text/plain"),
        ("pdf", "text/html", "application/pdf"),
        (None, "application/json", "text/plain"),
        (None, "application/pdf", "application/pdf"),
    ],
)
async def test_document_preview_has_a_type_that_cannot_run_scripts(harness, renderer, mime, expected_mime):
    key = await harness.resource_service.captures.save_bytes(harness.plugin.id, b"<script>")
    fields = {"preview": renderer and {"renderer": renderer}}
    [resource] = await harness.publish_resources(make_captured_resource("g", key, mime, resource=fields))
    assert await read_preview(harness, resource) == (expected_mime, b"<script>")
    task = await harness.wait_for_task((await harness.resource_service.start_download(resource)).id)
    assert (await harness.resource_service.previews.read_task_chunk(task, 0)).mime == expected_mime
