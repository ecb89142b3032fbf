import errno
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pathvalidate import validate_filename

from hostactors.downloads.engine.saving import create_unique_directory, sanitize_stem, save_file, save_file_as
from hostactors.util.errors import RefusedError


@pytest.fixture(params=["with links", "without links"])
def save_new_file(request, tmp_path, monkeypatch):
    def reject_link(*_):
        raise OSError(errno.EPERM, "not on this file system")

    if request.param == "without links":
        monkeypatch.setattr(os, "link", reject_link)

    def create_and_save(title, data=b"data"):
        source = tmp_path / "source"
        source.unlink(missing_ok=True)
        source.write_bytes(data)
        return save_file(source, tmp_path / "out", title, ".mp4")

    return create_and_save


@pytest.mark.parametrize(
    ("title", "name"),
    [
        ("../x", "x.mp4"),
        ("/etc/x", "etc_x.mp4"),
        ("a\\..\\b", "a_.._b.mp4"),
        ("CON", "CON_.mp4"),
        ("..", "download.mp4"),
        ("", "download.mp4"),
        ("-rf", "rf.mp4"),
        (" Clip.MP4", "Clip.mp4"),
        ("a\0b\r\nc\u202ed?", "a b c d_.mp4"),
        ("漢" * 300, "漢" * 66 + ".mp4"),
    ],
)
def test_title_is_sanitized_and_stays_in_the_directory(save_new_file, tmp_path, title, name):
    assert save_new_file(title) == tmp_path / "out" / name
    assert os.listdir(tmp_path / "out") == [name]


def test_existing_files_and_symlinks_are_not_overwritten(save_new_file, tmp_path):
    first_path = save_new_file("same", b"first")
    (tmp_path / "out" / "same (2).mp4").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "out" / "same (3).mp4").mkdir()
    second_path = save_new_file("same", b"second")
    assert (second_path.name, second_path.read_bytes(), first_path.read_bytes()) == (
        "same (4).mp4",
        b"second",
        b"first",
    )
    assert not (tmp_path / "elsewhere").exists()


def test_save_file_as_rejects_an_existing_file(tmp_path):
    (tmp_path / "source").write_bytes(b"new")
    (tmp_path / "output").write_bytes(b"old")
    with pytest.raises(RefusedError, match="already exists"):
        save_file_as(tmp_path / "source", tmp_path / "output")
    assert (tmp_path / "output").read_bytes() == b"old"


def test_save_file_is_idempotent(tmp_path):
    (tmp_path / "source").write_bytes(b"data")
    assert len({save_file(tmp_path / "source", tmp_path / "out", "a", ".bin") for _ in range(2)}) == 1


@pytest.mark.parametrize(
    ("error_number", "code"), [(errno.ENOSPC, "disk_full"), (errno.EACCES, "disk_error")]
)
def test_sync_failure_is_reported_as_a_disk_error(save_new_file, monkeypatch, error_number, code):
    def raise_os_error(_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(os, "fsync", raise_os_error)
    with pytest.raises(RefusedError) as error:
        save_new_file("clip")
    assert error.value.code == code


def test_each_collection_gets_a_new_directory(tmp_path):
    assert [create_unique_directory(tmp_path, "../Album").name for _ in range(2)] == ["Album", "Album (2)"]


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(
    st.text() | st.lists(st.sampled_from([".", " ", "/", "nul", "COM1", "漢" * 40, "\0", "?"])).map("".join)
)
def test_sanitized_name_is_valid_on_every_platform(title):
    name = f"{sanitize_stem(title, '.mp4')} (99999).mp4"
    validate_filename(name)
    validate_filename(f"{sanitize_stem(title, '.mp4')}.mp4")
    assert len(name.encode()) <= 255 and not name.startswith((".", "-"))
