"""A plugin package that exceeds a limit tenfold is refused with that limit, in bounded memory."""

import gzip
import json
import struct
import tarfile
import zipfile

import pytest

from hostactors.limits import KIB, MIB
from hostactors.limits.plugins import PLUGIN_LIMITS
from hostactors.limits.sessions import SESSION_LIMITS
from tests.e2e.limits.harness import make_nested_json
from tests.support.plugins import make_manifest, make_object_schema, make_operation, write_plugin

OTHER_PLUGIN_ID = "test.other"


def make_manifest_writer(name, get_text):
    def write_source(path):
        path.mkdir()
        (path / name).write_text(get_text())
        (path / "index.mjs").write_text("export default {}")

    return write_source


def make_schema_writer(schema):
    return lambda path: write_plugin(
        path, make_manifest(OTHER_PLUGIN_ID, operations={"op": make_operation(inputSchema=schema)})
    )


def make_deep_schema(depth):
    return make_object_schema(a=make_deep_schema(depth - 1)) if depth else make_object_schema()


def make_yaml_aliases(leaf, levels, width):
    lines = [f"a0: &a0 {leaf}"]
    lines += [f"a{index + 1}: &a{index + 1} [{', '.join([f'*a{index}'] * width)}]" for index in range(levels)]
    return "\n".join([*lines, f"settingsSchema: {{properties: {{s: {{default: *a{levels}}}}}}}"])


def write_sparse_file(path, size):
    with path.open("wb") as file:
        file.truncate(size)


def write_oversized_manifest(path):
    write_sparse_file(write_plugin(path) / "plugin.json", 10 * PLUGIN_LIMITS.manifest_bytes_max)


def write_oversized_file(path):
    write_sparse_file(write_plugin(path) / "main.js", 10 * PLUGIN_LIMITS.tree.bytes_max)


def make_zip_writer(get_entries, method=zipfile.ZIP_STORED, claimed_size=None):
    def write_source(path):
        with zipfile.ZipFile(path, "w", method) as archive:
            for name, content in get_entries():
                archive.writestr(name, content)
                if claimed_size is not None:
                    archive.filelist[-1].file_size = claimed_size

    return write_source


def write_zip_of_empty_entries(path):
    """Write a ZIP file of the maximum size that consists only of its central directory."""
    entry = struct.pack("<4s24xH16x", b"PK\1\2", 2) + b"a/"
    central_directory = entry * (PLUGIN_LIMITS.archive_bytes_max // len(entry) - 1)
    path.write_bytes(
        central_directory + struct.pack("<4s4x2H2L2x", b"PK\5\6", 1, 1, len(central_directory), 0)
    )


def write_tarball_bomb(path):
    header = tarfile.TarInfo("big")
    header.size = 10 * PLUGIN_LIMITS.source.bytes_max
    path.write_bytes(gzip.compress(header.tobuf()) + gzip.compress(bytes(MIB)) * (header.size // MIB))


def make_zero_filled_entries():
    return [("plugin.json", bytes(128 * MIB))]


#: Each case is `(writer, expected error text, maximum memory growth in MiB)`.
CASES = {
    "manifest size": (write_oversized_manifest, str(PLUGIN_LIMITS.manifest_bytes_max), 32),
    "file size": (write_oversized_file, "32 MiB", 16),
    "script size": (
        lambda path: write_plugin(path, page="/" * 10 * PLUGIN_LIMITS.script_bytes_max),
        str(PLUGIN_LIMITS.script_bytes_max),
        16,
    ),
    "operations": (
        lambda path: write_plugin(
            path, make_manifest(operations={f"o{n}": make_operation() for n in range(320)})
        ),
        "limit is 32",
        16,
    ),
    "schema depth": (
        make_schema_writer(make_deep_schema(5 * PLUGIN_LIMITS.schema_depth_max)),
        "deeper than 12",
        16,
    ),
    "schema size": (
        make_schema_writer(make_object_schema() | {"title": "x" * 160 * KIB}),
        str(PLUGIN_LIMITS.schema_bytes_max),
        16,
    ),
    "JSON depth": (make_manifest_writer("plugin.json", lambda: make_nested_json(10**6)), "nested", 32),
    "JSON depth that decodes": (
        make_manifest_writer(
            "plugin.json",
            lambda: json.dumps(make_manifest())[:-1] + f', "locales": {make_nested_json(20_000)}}}',
        ),
        "nested",
        16,
    ),
    "YAML depth": (make_manifest_writer("plugin.yaml", lambda: make_nested_json(10**6)), "nested", 16),
    "YAML nodes": (make_manifest_writer("plugin.yaml", lambda: "- a\n" * (MIB // 2)), "too many values", 16),
    "YAML aliases": (
        make_manifest_writer("plugin.yaml", lambda: make_yaml_aliases("x", 30, 9)),
        "aliases",
        16,
    ),
    "YAML aliases in a large file": (
        make_manifest_writer("plugin.yaml", lambda: make_yaml_aliases("x", 7, 9) + "\n#" + "x" * 100 * KIB),
        "aliases",
        16,
    ),
    "YAML aliases of a long text": (
        make_manifest_writer("plugin.yaml", lambda: make_yaml_aliases("x" * 30 * KIB, 4, 10)),
        "aliases",
        16,
    ),
    "session manifest size": (
        make_manifest_writer(
            "hanori.plugin.json", lambda: json.dumps("x" * 10 * SESSION_LIMITS.manifest_bytes_max)
        ),
        "64 KiB",
        16,
    ),
    "session manifest depth": (
        make_manifest_writer("hanori.plugin.json", lambda: f'{{"x": {make_nested_json(30_000)}}}'),
        "hanori.plugin.json is invalid",
        16,
    ),
    "archive size": (
        lambda path: write_sparse_file(path, 10 * PLUGIN_LIMITS.archive_bytes_max),
        "25 MiB",
        16,
    ),
    "ZIP bomb": (make_zip_writer(make_zero_filled_entries, zipfile.ZIP_DEFLATED), "64 MiB", 16),
    "ZIP bomb with a false size": (
        make_zip_writer(make_zero_filled_entries, zipfile.ZIP_DEFLATED, claimed_size=10),
        "damaged",
        16,
    ),
    "bzip2 bomb with a false size": (
        make_zip_writer(make_zero_filled_entries, zipfile.ZIP_BZIP2, claimed_size=10),
        "Deflate",
        16,
    ),
    "ZIP files": (make_zip_writer(lambda: [(f"{n}.js", "") for n in range(20_000)]), "8192", 32),
    "ZIP of empty entries": (write_zip_of_empty_entries, "65536", 48),
    "ZIP path depth": (make_zip_writer(lambda: [("a/" * 30_000 + "x", "")]), "path", 16),
    "tarball bomb": (write_tarball_bomb, "64 MiB", 200),
}


@pytest.mark.parametrize("case", CASES)
def test_package_over_a_limit_is_refused(harness, tmp_path, case):
    write_source, expected_text, mib_max = CASES[case]
    write_source(tmp_path / "source")
    with harness.assert_memory_growth(mib_max):
        result = harness.host.run("plugin", "install", tmp_path / "source", "--yes", check=False)
    assert result.returncode == 1 and expected_text in result.stderr and len(result.stderr) < 2000, (
        result.stderr[:2000]
    )
