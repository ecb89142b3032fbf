"""Tests archives that have macOS metadata entries and path encodings."""

import io
import tarfile
import unicodedata
import zipfile

import pytest

from hostactors.installer.archives import read_archive


@pytest.mark.parametrize("manifest_form", ["NFC", "NFD"])
def test_tarball_metadata_is_skipped_and_paths_match_the_manifest(tmp_path, manifest_form):
    script_name = unicodedata.normalize(manifest_form, "café.js")
    manifest = f'{{"entry": "{script_name}"}}'.encode()
    entries = {"plugin/plugin.json": manifest, unicodedata.normalize("NFD", "plugin/café.js"): b"script"}
    entries |= dict.fromkeys(["._plugin", "plugin/._plugin.json", "plugin/Icon\r"], b"\0\5\26\7")
    with tarfile.open(path := tmp_path / "plugin.tgz", "w:gz") as archive:
        for name, content in entries.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    assert read_archive(path) == {"plugin.json": manifest, script_name: b"script"}


@pytest.mark.parametrize(("name", "encoding"), [("页面.js", "utf-8"), ("café.js", "cp437")])
def test_zip_name_without_the_utf8_flag_is_decoded(tmp_path, name, encoding):
    placeholder = "X" * len(name.encode(encoding))
    with zipfile.ZipFile(path := tmp_path / "plugin.zip", "w") as archive:
        archive.writestr(placeholder, "script")
    path.write_bytes(path.read_bytes().replace(placeholder.encode(), name.encode(encoding)))
    assert read_archive(path) == {name: b"script"}
