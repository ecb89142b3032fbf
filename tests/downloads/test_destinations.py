"""Tests downloads to a user-specified output path."""

import pytest

from hostactors.downloads.destinations import Destination
from hostactors.util.errors import RefusedError
from tests.downloads.engine.helpers import make_random_bytes
from tests.downloads.harness import make_collection, make_resource
from tests.support.file_server import File

BODY = make_random_bytes(100_000)


async def start_download(harness, resource, path):
    return await harness.resource_service.start_download(resource, Destination.parse_path(str(path)))


@pytest.mark.parametrize("path", ["relative.bin", "{}/missing/a.bin", "{}/missing/", f"{{}}/{'x' * 300}"])
def test_unusable_path_is_rejected(tmp_path, path):
    with pytest.raises(RefusedError) as error:
        Destination.parse_path(path.format(tmp_path))
    assert error.value.code == "invalid_arguments"


async def test_file_created_during_the_download_is_not_overwritten(harness, server, tmp_path):
    route, path = File(BODY, stall_offset=50_000), tmp_path / "output.bin"
    [resource] = await harness.publish_resources(make_resource("g", server.add("/file", route)))
    task = await start_download(harness, resource, path)
    with pytest.raises(RefusedError, match="unfinished download"):
        await start_download(harness, resource, tmp_path / "other.bin")
    path.write_bytes(b"existing")
    route.release()
    task = await harness.wait_for_task(task.id)
    assert (task.error_code, path.read_bytes()) == ("file_exists", b"existing")
    assert f"--output {path}`" in task.next_steps["shell"]
    path.unlink()
    task = await harness.wait_for_task((await start_download(harness, resource, path)).id)
    assert (task.output_path, path.read_bytes()) == (str(path), BODY)


async def test_collection_is_saved_in_the_chosen_directory(harness, server, tmp_path):
    resources = await harness.publish_resources(
        make_collection("Album"), make_resource("one", server.add("/1", BODY), parent="Album")
    )
    await harness.wait_for_task((await start_download(harness, resources[0], tmp_path / "chosen")).id)
    assert (tmp_path / "chosen/one.bin").read_bytes() == BODY
