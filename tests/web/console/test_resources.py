"""Tests the console's views of resources, downloads and media jobs."""

import hashlib
import json
import random
from pathlib import Path

from tests.support.bilibili import ALL_FEATURES, BotClient
from tests.support.console_plugins import MARKUP
from tests.support.file_server import File, respond_in_sequence, respond_with_status
from tests.support.media import SAMPLE_SECONDS, remux_sample, run_ffmpeg
from tests.support.wasm_modules import invert_bytes

PDF_VIEWER_URL = "chrome-extension://mhjfbmdgcfjbbpaeojofohoefgiehjai/"
PDF = b"""%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 300 100]/Contents 4 0 R>> endobj
4 0 obj <</Length 23>> stream
0 0 1 rg 20 20 260 60 re f
endstream endobj
trailer <</Root 1 0 R>>
"""


def test_images_and_videos_are_previewed_and_svg_is_not(harness, console, tmp_path):
    run_ffmpeg("-f", "lavfi", "-i", "testsrc=s=64x48", "-frames", 1, tmp_path / "still.png")
    harness.site.add_directory("", remux_sample(tmp_path, "clip.mp4"))
    harness.site.add(
        "/fake.png", File(f'<svg xmlns="http://www.w3.org/2000/svg">{MARKUP}'.encode(), "image/svg+xml")
    )
    harness.site.add("/corrupt.png", random.Random(0).randbytes(1000))
    console.open_route("resources")
    conditions = {
        "still.png": "document.querySelector('dialog img').naturalWidth === 64",
        "clip.mp4": f"Math.round(document.querySelector('dialog video').duration) === {SAMPLE_SECONDS}",
        "fake.png": "getText('').includes('instead of the binary file')",
        "corrupt.png": "getText('').includes('cannot decode')",
    }
    for name, condition in conditions.items():
        harness.invoke_operation("resolve", id=name)
        console.click_control("Preview", within=f"{name} {MARKUP}")
        console.wait_until(condition)
        console.close_dialog()

    harness.invoke_operation("resolve", id="chart.svg")
    console.assert_text_visible("Download", within="chart.svg")
    assert "Preview" not in console.get_text(within="chart.svg")

    console.click_control("Remove from the list", within="fake.png")
    console.assert_text_absent("fake.png")


def test_text_and_pdf_are_previewed_without_running_in_the_console(harness, console, tmp_path):
    harness.site.add("/notes.txt", File(f"会议 {MARKUP}".encode("utf-16"), "text/plain"))
    harness.site.add("/report.pdf", File(PDF, "application/pdf"))
    console.open_route("resources")
    conditions = {
        "notes.txt": f"document.querySelector('dialog pre').textContent === {json.dumps(f'会议 {MARKUP}')}",
        "report.pdf": "frames[0].document.contentType === 'application/pdf'",
    }
    for name, condition in conditions.items():
        harness.invoke_operation("resolve", id=name)
        console.click_control("Preview", within=f"{name} {MARKUP}")
        console.wait_until(condition)
        console.close_dialog()
    # These requests load the browser's built-in PDF viewer, and do not use the network.
    console.request_urls[:] = [url for url in console.request_urls if not url.startswith(PDF_VIEWER_URL)]


def test_download_is_retried_paused_and_resumed(harness, console):
    content = random.Random(0).randbytes(300_000)
    file = File(content, stall_offset=100_000)
    harness.site.add("/slow.bin", respond_in_sequence(respond_with_status(404), file))
    harness.invoke_operation("resolve", id="slow.bin")
    console.open_route("resources")
    console.click_control("Download", within="slow.bin")
    console.click_control("Show")
    console.assert_text_visible("Failed", within="slow.bin")
    console.click_control("Retry", within="slow.bin")
    console.assert_text_visible("Downloading", within="slow.bin")
    console.click_control("Home", within="Sections")
    console.assert_text_visible("Downloading", within="Running")
    console.click_control("Downloads", within="Sections")
    console.assert_text_visible("Saved in")
    console.click_control("Pause", within="slow.bin")
    console.assert_text_visible("Paused", within="slow.bin")
    file.release()
    console.click_control("Resume", within="slow.bin")
    console.assert_text_visible("Completed", within="slow.bin")
    assert Path(harness.host.run_command("list_downloads")[0]["outputPath"]).read_bytes() == content
    console.assert_text_visible(f"SHA-256 {hashlib.sha256(content).hexdigest()}", within="slow.bin")


def test_files_of_an_execution_show_their_sha256(harness, console):
    harness.site.add("/note.txt", b"note")
    console.open_route(f"history/{harness.invoke_operation('resolve', id='note.txt')['executionId']}")
    for row_text in ("Completed", "Artifact"):
        console.assert_text_visible(f"SHA-256 {hashlib.sha256(b'note').hexdigest()}", within=row_text)


def test_resource_actions_run_an_operation_and_process_an_uploaded_file(harness, console, tmp_path):
    harness.invoke_operation("resolve", id="locked.bin")
    console.open_route("resources")
    console.click_control(f"About {MARKUP}", within="locked.bin")
    console.assert_text_visible("About locked.bin")
    console.close_dialog()

    content = random.Random(0).randbytes(2**20 + 5)
    (tmp_path / "upload.enc").write_bytes(content)
    console.click_control("Decrypt", within="locked.bin")
    console.click_control("Process")
    console.assert_text_visible("Choose a file that is not empty.")
    console.attach_file("File", tmp_path / "upload.enc")
    console.click_control("Process")
    console.assert_text_visible("upload.decrypted.enc")
    assert (harness.host.downloads / "upload.decrypted.enc").read_bytes() == invert_bytes(content) + b"{}"


def test_media_jobs_are_listed_cancelled_and_exported(harness, console, remote_services):
    console.open_route("plugins")
    console.click_control("Review", within="hanori.bilibili")
    console.click_control("I trust this code with all of the above.")
    console.click_control("Install")
    console.assert_text_visible("Configuration")
    bot = BotClient(harness.host, **ALL_FEATURES | {"asrAllowExport": True})
    held_video, spoken_video = (
        remote_services.bilibili.add_video(f"{name} {MARKUP}") for name in ("Held", "Spoken")
    )
    held_video.files["audio"].stall_offset = 100

    console.open_route("bots")
    bot.call_tool("download_video", sourceUrl=held_video.bvid)
    console.assert_text_visible("Downloading", within=f"Held {MARKUP}")
    console.click_control("Cancel", within="Held")
    console.assert_text_visible("Cancelled", within="Held")
    held_video.files["audio"].release()

    bot.wait_for_job(bot.call_tool("transcribe_audio", sourceUrl=spoken_video.bvid))
    console.click_control("Export…", within="Spoken")
    console.click_control("VTT")
    console.click_control("Export")
    console.assert_text_visible(".vtt")
    [exported_path] = harness.host.downloads.glob("*.vtt")
    assert exported_path.read_text().startswith("WEBVTT")
