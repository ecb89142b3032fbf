import json

from hostactors.authoring.lint import list_warnings, read_single_package
from hostactors.authoring.replay import replay_fixture
from tests.support.plugins import make_manifest, write_plugin

HOOKS = """
function onPageMessage(message) {
  const { id, role, url, destructured } = message; // { kind: 1, groupKey: 1, commented: 1 }
  const tracks = [{ id, role: "video", url, "byteSize": /[}]/.test(`${url}`) ? id : url,
    headers: { a: "}" } }];
  const subtitle = "", preview = { renderer: "video", trackId: id, audioTrackId: id, poster: "" };
  const resource = { groupKey: id, kind: "video", tracks, preview, subtitle, metadata: { b: 1 } };
  return { ok: true, resources: [resource] };
}
"""
EXPECTED = ["track field 'byteSize'", "preview field 'poster'", "resource field 'subtitle'"]


async def test_lint_and_replay_name_each_ignored_field(tmp_path):
    manifest = make_manifest(capabilities=["emit-resource"])
    directory = write_plugin(tmp_path / "plugin", manifest, main=HOOKS)
    fixture = tmp_path / "fixture.json"
    fixture.write_text(json.dumps({"message": {"id": "a", "url": "https://site.test/a"}}))
    replay_lines = []
    await replay_fixture(directory, fixture, replay_lines.append)
    for lines in replay_lines, list_warnings(await read_single_package(directory)):
        assert sorted(
            line.partition("The host ignores the ")[2].removesuffix(".") for line in lines
        ) == sorted(EXPECTED)
