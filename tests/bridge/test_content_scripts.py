"""Tests that large script sets on the DevTools route load as an extension, before the page's scripts."""

import shutil

import pytest
from msgspec.structs import replace

from hostactors_bridge.link import Source
from tests.support.bridge import LARGE_SCRIPT, make_script
from tests.support.waiting import wait_until

pytestmark = pytest.mark.parametrize("harness", ["devtools"], indirect=True)


def list_extensions(harness):
    return harness.browser.call_command("Extensions.getExtensions")["extensions"]


def set_content_scripts(harness, *scripts):
    """Set `scripts`, and wait until they are the browser's only content scripts and no refresh is pending."""
    harness.set_scripts(*scripts, LARGE_SCRIPT)
    content_scripts = harness.route._tabs.content_scripts
    keys = {
        LARGE_SCRIPT.key,
        *(content_script.key for content_script in scripts if "import(" not in content_script.source.read()),
    }
    harness.wait_until(lambda: content_scripts._loaded.keys == keys)
    wait_until(lambda: not content_scripts._refresh_requested.is_set())
    wait_until(lambda: len(list_extensions(harness)) == 1)


def test_content_scripts_run_first_in_every_document_type_without_interception(harness, site):
    set_content_scripts(harness, make_script("top", "*.test"), make_script("every", "big.test", frames="all"))
    assert harness.route._tabs.patterns == []
    restricted_url = site.url(
        host="big.test", headers={"Content-Security-Policy": "script-src 'nonce-n0nce'"}
    )
    page = harness.open_page(site.url(status=302, headers={"Location": restricted_url}))
    tab = page.tab
    assert tab.evaluate_js("[before, ran]") == [["top", "every"]] * 2

    tab.evaluate_js("document.body.innerHTML = '<iframe src=\"/frame\">'; void window.open('/opened')")
    assert tab.wait_for("frames[0].before") == ["every"]
    assert harness.browser.wait_for_tab("/opened").wait_for("before") == ["top", "every"]
    tab.evaluate_js("void window.open('/apart', '_blank', 'noopener')")
    assert harness.browser.wait_for_tab("/apart").wait_for("before") == ["top", "every"]

    tab.navigate_to(site.url())
    assert tab.evaluate_js("before") == ["top"]
    post_message_script = "<script>parent.postMessage(before, '*')</script>"
    tab.evaluate_js("onmessage = (event) => window.framed = event.data")
    tab.evaluate_js(
        f"document.body.innerHTML = '<iframe src=\"{site.url(host='big.test', body=post_message_script)}\">'"
    )
    assert tab.wait_for("framed") == ["every"]


def test_service_worker_response_runs_scripts_in_order(harness, site):
    names = [f"plugin{index}" for index in range(12, 0, -1)]
    set_content_scripts(
        harness, *(make_script(name, host) for name, host in zip(names, ["localhost", "*"] * 6, strict=True))
    )
    url = site.url(host="localhost", scheme="http")
    first_tab = harness.browser.open_tab(url)
    first_tab.evaluate_js(
        "navigator.serviceWorker.register('/worker.js').then(() => navigator.serviceWorker.ready)"
    )
    second_tab = harness.browser.open_tab(url)
    assert second_tab.evaluate_js("[document.body.innerText, before]") == ["from the worker", names]
    first_tab.close()
    second_tab.close()


def test_dynamic_import_resolves_against_the_page_url(harness, site):
    module = site.url("/module", text="export default 7", headers={"Content-Type": "text/javascript"})
    path = module.removeprefix(site.url()[:-1])
    importing_script = make_script(
        source=f"window.imported = import('{path}').then((module) => module.default)"
    )
    set_content_scripts(harness, importing_script)
    assert harness.browser.open_tab(site.url()).evaluate_js("imported") == 7


def test_scripts_of_other_sites_are_not_read_for_a_new_tab(harness, site):
    reads = []
    set_content_scripts(
        harness,
        make_script(),
        make_script("other", "other.test", source=Source(lambda: reads.append(1) or "")),
    )
    reads.clear()
    assert harness.open_page().run_js("return before") == ["probe"]
    assert reads == []


def test_script_change_applies_at_the_next_load_before_the_extension_is_replaced(harness, site):
    first_script, last_script = make_script("first"), make_script("last")
    set_content_scripts(
        harness,
        first_script,
        make_script("changed", source="window.version = 1"),
        make_script("removed"),
        last_script,
    )
    tab = harness.browser.open_tab(site.url())
    changed_script = make_script("changed", source="window.version = 2")
    for apply_scripts in (
        lambda *scripts: harness.set_scripts(*scripts, LARGE_SCRIPT),
        lambda *scripts: set_content_scripts(harness, *scripts),
    ):
        apply_scripts(first_script, changed_script, last_script)
        tab.reload_page()
        assert tab.evaluate_js("[before, version]") == [["first", "changed", "last"], 2]


def test_incognito_context_falls_back_to_registered_scripts(harness, site):
    set_content_scripts(harness, make_script())
    context = harness.browser.call_command("Target.createBrowserContext")
    tab = harness.browser.attach_tab(
        harness.browser.call_command("Target.createTarget", url="about:blank", **context)["targetId"]
    )
    tab.navigate_to(site.url())
    assert tab.evaluate_js("before") == ["probe"]
    harness.browser.call_command("Target.disposeBrowserContext", **context)


def test_scripts_are_registered_after_the_extension_is_uninstalled(harness, site):
    set_content_scripts(harness, make_script())
    harness.browser.call_command("Extensions.uninstall", id=list_extensions(harness)[0]["id"])
    tab = harness.browser.open_tab(site.url())
    harness.wait_until(lambda: not harness.route._tabs.content_scripts._loaded.id)
    harness.wait_synced()
    tab.reload_page()
    assert tab.evaluate_js("before") == ["probe"]


def test_scripts_run_first_when_the_extension_cannot_be_written(harness, site, caplog):
    set_content_scripts(harness, make_script())
    directory = harness.directory / "hostactors-scripts"
    shutil.rmtree(directory)
    directory.touch()
    try:
        harness.set_scripts(make_script(), make_script("new"), LARGE_SCRIPT)
        harness.wait_until(lambda: "cannot load the content script extension" in caplog.text)
    finally:
        directory.unlink()
    assert harness.open_page().run_js("return before") == ["probe", "new"]


def test_extension_is_uninstalled_on_stop_and_an_orphaned_one_runs_no_script(harness, site, tmp_path):
    set_content_scripts(harness, make_script())
    (extension,) = list_extensions(harness)
    shutil.copytree(extension["path"], tmp_path / "left")
    harness.stop_host()
    assert not (harness.directory / "hostactors-scripts").exists()
    wait_until(lambda: list_extensions(harness) == [])

    shutil.copytree(tmp_path / "left", extension["path"])
    harness.browser.call_command("Extensions.loadUnpacked", path=extension["path"])
    tab = harness.browser.open_tab(site.url())
    assert tab.evaluate_js("before") == []

    harness.start_host()
    assert len(list_extensions(harness)) == 1


def test_redirect_during_extension_load_runs_the_script(harness, site):
    tab = harness.browser.open_tab(site.url(scheme="http"))
    harness.stop_host()
    harness._wrapped._scripts = (
        make_script(),
        *(replace(LARGE_SCRIPT, generation=generation) for generation in range(60)),
    )
    harness.start_host()
    harness.wait_synced()
    redirect_headers = {"Location": site.url(scheme="http")}
    tab.navigate_to(site.url(host="other.test", scheme="http", status=302, headers=redirect_headers))
    assert tab.evaluate_js("before") == ["probe"]
