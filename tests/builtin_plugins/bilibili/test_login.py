import pytest

from tests.support.fake_bilibili import COOKIE, SESSDATA
from tests.support.waiting import wait_until


def start_and_poll_login(bot):
    login_state = bot.host.run_command("start_login", **bot.get_revision_arguments())
    return bot.host.run_command("poll_login", loginId=login_state["id"])


def has_cookie(bot):
    state = bot.host.run_command("get_bot_plugin", bot=bot.name, pluginId="bilibili")
    return "cookie" in state["configuration"]["configuredSecrets"]


@pytest.mark.parametrize(("code", "status"), [(86101, "waiting"), (86090, "scanned"), (86038, "expired")])
def test_poll_returns_the_status_of_the_qr_code(make_bot, site, code, status):
    bot, site.login_code = make_bot(cookie=None), code
    assert start_and_poll_login(bot)["status"] == status
    assert not has_cookie(bot)


@pytest.mark.parametrize("uses_ticket", [False, True])
def test_confirmed_login_saves_the_cookie(make_bot, site, services, uses_ticket):
    bot, site.login_code, site.uses_ticket = make_bot(cookie=None), 0, uses_ticket
    state = start_and_poll_login(bot)
    assert (state["status"], state["account"]) == ("connected", {"name": "看客"})
    assert SESSDATA not in str(state)
    bot.call_tool("lookup_video", input=site.add_video().bvid)
    assert services.server.seen[-1].headers["Cookie"] == COOKIE
    assert "www.bilibili.com" not in services.get_requested_hosts()


@pytest.mark.parametrize(
    "cookies", [["SESSDATA=not-accepted"], [f"SESSDATA={SESSDATA}", "DedeUserID=1"], ["DedeUserID=1"]]
)
def test_login_that_the_account_endpoint_rejects_saves_nothing(make_bot, site, cookies):
    bot, site.login_code, site.login_cookies = make_bot(cookie=None), 0, cookies
    state = start_and_poll_login(bot)
    assert state["status"] == "failed"
    assert "did not confirm" in state["error"]["message"]
    assert not has_cookie(bot)


def test_qr_url_with_another_host_or_key_is_rejected(make_bot, site):
    bot = make_bot(cookie=None)
    for url in (f"https://elsewhere.test/?qrcode_key={site.qr_key}", site.qr_url[:-1]):
        site.qr_url = url
        assert bot.host.send_command("start_login", **bot.get_revision_arguments())["code"] != 1


def test_login_command_prints_the_qr_url_and_saves_the_cookie(make_bot, site, services):
    bot = make_bot(cookie=None)
    with bot.host.spawn_cli("plugin", "login", "bilibili", "--bot", bot.name) as login_process:
        wait_until(lambda: any("qrcode/poll" in request.path for request in services.server.seen))
        site.login_code = 0
        stdout = login_process.communicate()[0]
    assert site.qr_url in stdout
    assert "Logged in as 看客" in stdout
    assert has_cookie(bot)
