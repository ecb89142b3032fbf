"""Compares `Link.get_cookies` with the cookies that the browser sends."""

import pytest

from tests.support.bridge import make_script

COOKIES = [
    "strict=1; SameSite=Strict",
    "unspecified=2; HttpOnly",
    "secure=3; Secure",
    "deep=4; Path=/cookies",
    "aside=5; Path=/aside",
    "wide=6; Domain=site.test",
    "open=7; SameSite=None; Secure",
    "chip=8; SameSite=None; Secure; Partitioned",
]


@pytest.mark.parametrize("harness", ["devtools", "extension"], indirect=True)
def test_link_returns_the_cookies_that_the_browser_sends(harness, site):
    harness.set_scripts(make_script(host="*.test"))
    first_party_page, third_party_page = harness.open_page(), harness.open_page(site.url(host="other.test"))
    for cookie in COOKIES:
        first_party_page.run_js(f"await fetch('{site.url(headers={'Set-Cookie': cookie})}')")
    sent_headers = []
    for page, host in (
        (first_party_page, "site.test"),
        (first_party_page, "www.site.test"),
        (third_party_page, "site.test"),
    ):
        cors_headers = {
            "Access-Control-Allow-Origin": page.identity.origin,
            "Access-Control-Allow-Credentials": "true",
        }
        url = site.url("/cookies", host=host, headers=cors_headers)
        sent_headers.append(page.run_js(f"return (await fetch('{url}', {{credentials: 'include'}})).text()"))
        # A route cannot detect whether the user blocks third-party cookies.
        ignored_cookies = {"", "open=7"} if page is third_party_page else {""}
        reported_cookies = {
            f"{browser_cookie.name}={browser_cookie.value}" for browser_cookie in page.get_cookies(url)
        }
        assert reported_cookies - ignored_cookies == set(sent_headers[-1].split("; ")) - ignored_cookies
    assert (
        sent_headers[0].startswith("deep=4; strict=1")
        and sent_headers[1] == "wide=6"
        and "strict" not in sent_headers[2]
    )
    assert {
        browser_cookie.name for browser_cookie in first_party_page.get_cookies(site.url(scheme="http"))
    } <= {
        "strict",
        "unspecified",
        "wide",
    }
    first_party_page.tab.call_command("Network.clearBrowserCookies")


@pytest.mark.parametrize("harness", ["proxy-websocket"], indirect=True)
def test_proxy_link_returns_only_same_origin_cookies(harness, site):
    page = harness.open_page(site.url(headers={"Set-Cookie": "id=a=b; HttpOnly"}))
    assert [(cookie.name, cookie.value) for cookie in page.get_cookies(site.url("/file"))] == [("id", "a=b")]
    assert page.get_cookies(site.url(host="www.site.test")) == ()
    page.tab.call_command("Network.clearBrowserCookies")
