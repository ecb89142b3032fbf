import json
import socket
import ssl

import httpx2
import pytest

from hostactors_bridge.proxy.policy import ForbiddenError, InjectionPolicy, get_injection_policy
from tests.support.bridge import CHANNEL, make_script

on_proxy = pytest.mark.parametrize("harness", ["proxy-websocket"], indirect=True)
ALL_TRANSPORTS = ("socket", "events")


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ([], InjectionPolicy(True, "", ALL_TRANSPORTS)),
        (
            ["default-src 'self'; require-trusted-types-for 'script'"],
            InjectionPolicy(True, "", ALL_TRANSPORTS),
        ),
        (["script-src 'self' 'strict-dynamic' 'nonce-a+b='"], InjectionPolicy(True, "a+b=", ALL_TRANSPORTS)),
        (["SCRIPT-SRC *.site.test; script-src 'none'"], InjectionPolicy(True, "", ALL_TRANSPORTS)),
        (["script-src 'unsafe-inline' cdn.test"], InjectionPolicy(False, "", ALL_TRANSPORTS)),
        (["script-src 'nonce-a'", "script-src 'unsafe-inline'"], InjectionPolicy(False, "a", ALL_TRANSPORTS)),
        (["connect-src https:"], InjectionPolicy(True, "", ("events",))),
        (["sandbox allow-scripts allow-same-origin"], InjectionPolicy(True, "", ALL_TRANSPORTS)),
        (["script-src 'sha256-abc' 'unsafe-inline'"], "neither by nonce"),
        (["script-src cdn.test www.site.test/js/ www.site.test:8443"], "neither by nonce"),
        (["script-src 'self', script-src-elem 'none'"], "neither by nonce"),
        (["default-src 'none'; script-src 'self'"], "connect-src"),
        (["sandbox allow-scripts"], "sandboxes"),
    ],
)
def test_content_security_policy_determines_the_injection_method(headers, expected):
    if isinstance(expected, InjectionPolicy):
        assert get_injection_policy(headers, "https://www.site.test", needs_link=True) == expected
    else:
        with pytest.raises(ForbiddenError, match=expected):
            get_injection_policy(headers, "https://www.site.test", needs_link=True)


@on_proxy
@pytest.mark.parametrize(
    "policy",
    [
        "script-src 'nonce-n0nce' 'strict-dynamic'; require-trusted-types-for 'script'",
        "script-src 'unsafe-inline'; connect-src https:",
    ],
)
def test_scripts_are_injected_without_modifying_the_policy(harness, site, policy):
    harness.set_scripts(make_script(source="window.api = pageApi; window.text = '</script><!-- 汉😀';"))
    url = site.url(headers={"Content-Security-Policy": policy, "Content-Type": "text/html; charset=gbk"})
    page = harness.open_page(url)
    page.make_ready()
    assert page.run_call().outcome == "succeeded"
    assert page.run_js("return [before, text, document.compatMode]") == [
        ["probe"],
        "</script><!-- 汉😀",
        "CSS1Compat",
    ]
    with create_proxy_client(harness) as http_client:
        assert http_client.get(url).headers.get_list("Content-Security-Policy") == [policy]


@on_proxy
def test_meta_tag_policy_still_applies_to_the_page(harness, site):
    meta = """<meta http-equiv="Content-Security-Policy" content="default-src 'none'">"""
    page = harness.open_page(site.url(head=meta))
    page.make_ready()
    assert page.run_call().outcome == "succeeded"
    assert page.run_js("return [window.before, await fetch('/').catch(() => 'refused')]") == [None, "refused"]


@on_proxy
def test_page_that_forbids_injection_is_unmodified_and_the_reason_is_recorded(harness, site):
    tab = harness.browser.open_tab(site.url(headers={"Content-Security-Policy": "script-src cdn.test"}))
    assert tab.evaluate_js("document.scripts.length") == 1
    assert "neither by nonce" in harness.route.get_status().uninjected["site.test"]
    tab.navigate_to(site.url())
    assert harness.route.get_status().uninjected == {}


def create_proxy_client(harness, ca_file=None):
    context = ssl.create_default_context(cafile=ca_file or harness.route.get_status().certificate)
    headers = {"Sec-Fetch-Mode": "navigate"}
    return httpx2.Client(proxy=f"http://127.0.0.1:{harness.proxy_port}", verify=context, headers=headers)


@on_proxy
def test_only_plugin_domains_are_intercepted_and_their_certificates_are_verified(harness, site):
    with create_proxy_client(harness, site.certificate) as site_ca_client:
        assert CHANNEL not in site_ca_client.get(site.url(host="plain.test")).text
        with pytest.raises(httpx2.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            site_ca_client.get(site.url())
    harness.wait_until(
        lambda: "does not trust" in harness._wrapped.route.get_status().uninjected.get("site.test", "")
    )

    harness.set_scripts(make_script(host="unnamed.test"))
    with create_proxy_client(harness) as http_client:
        assert http_client.get(site.url(host="unnamed.test")).status_code == 502
    assert "could not be verified" in harness.route.get_status().uninjected["unnamed.test"]


@on_proxy
def test_proxy_binds_only_loopback_and_its_key_directory_is_private(harness):
    with socket.create_server(("127.0.0.2", harness.proxy_port)):
        assert (harness.directory / "proxy").stat().st_mode & 0o077 == 0


@on_proxy
def test_reserved_path_rejects_cross_origin_requests(harness, site):
    token = harness.endpoints.create_token(site.url()[:-1], top=True)
    url = site.url(f"/.{CHANNEL}/v1/script", token=token)
    with create_proxy_client(harness) as http_client:
        assert http_client.get(url).status_code == 200
        assert http_client.get(url, headers={"Origin": "https://other.test"}).status_code == 403
        assert http_client.get(url, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403


@pytest.mark.parametrize("harness", ["proxy-websocket", "proxy-sse"], indirect=True)
def test_twelve_tabs_do_not_exhaust_the_connections_of_one_origin(harness, site):
    handler = f"async () => ({{data: await (await fetch({json.dumps('/?text=1')})).json()}})"
    pages = [harness.open_page(site.url(scheme="http")) for _ in range(12)]
    for page in pages:
        page.make_ready(handler)
    assert [bytes(page.run_call().data) for page in pages] == [b"1"] * 12
