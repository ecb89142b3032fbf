"""Measure the host's additional peak memory while it sends a 45 MB video to the fake Telegram server."""

import tempfile
from pathlib import Path

from bench.harness import print_result
from hostactors.limits.jobs import MB
from tests.support.bilibili import ALL_FEATURES, BotClient, run_bilibili_host
from tests.support.fake_bilibili import encode_large_video
from tests.support.media import probe_media
from tests.support.services import serve_fake_services


def main():
    with (
        tempfile.TemporaryDirectory() as directory,
        serve_fake_services() as services,
        run_bilibili_host(Path(directory), services) as host,
    ):
        # Stream selection adds a 10% margin, so a 45 MB video needs a 50 MB limit.
        bot = BotClient(host, **ALL_FEATURES, downloadMaxMb=50)
        # Restart and send one request, so that the first result includes loading the plugin and decrypting
        # its secrets, but not loading the HTTP API.
        host.stop()
        host.start()
        assert bot.list_jobs() == []
        upload_path = Path(directory, "upload.mp4")
        for label, size in [("first use", 45 * MB), ("second use", 45 * MB), ("10% size", 45 * MB // 10)]:
            added_mib = bot.measure_delivery_mib(
                services.bilibili.add_video(streams={90: encode_large_video(size)})
            )
            upload_bytes = upload_path.write_bytes(services.telegram.videos[-1].data)
            assert probe_media(upload_path)[0] == ["audio", "video"]
            print_result(f"{upload_bytes / MB:.1f} MB, {label}", f"{added_mib:5.1f} MiB added")


if __name__ == "__main__":
    main()
