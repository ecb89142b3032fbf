import pytest

from tests.support.bilibili import ALL_FEATURES, BotClient, run_bilibili_host
from tests.support.fake_bilibili import SESSDATA
from tests.support.services import ASR_API_KEY, TELEGRAM_TOKEN, serve_fake_services


@pytest.fixture(scope="session")
def shared_services():
    with serve_fake_services() as services:
        yield services


@pytest.fixture(autouse=True)
def services(shared_services, monkeypatch):
    shared_services.patch_current_process(monkeypatch)
    yield shared_services
    violations = shared_services.violations
    shared_services.reset_state()
    assert violations == []


@pytest.fixture
def site(services):
    return services.bilibili


@pytest.fixture
def telegram(services):
    return services.telegram


@pytest.fixture
def openai(services):
    return services.openai


@pytest.fixture(scope="session")
def shared_host(tmp_path_factory, shared_services):
    with run_bilibili_host(tmp_path_factory.mktemp("bilibili"), shared_services) as host:
        yield host
    for path in filter(lambda path: path.is_file(), host.home.rglob("*")):
        for secret in (SESSDATA, TELEGRAM_TOKEN, ASR_API_KEY, "SIGNED"):
            assert secret.encode() not in path.read_bytes(), path


@pytest.fixture
def make_bot(shared_host, services):
    """Return a factory for Bots. Teardown removes them, so that their jobs cannot block the next test."""
    bots = []

    def make_bot(**settings):
        bots.append(BotClient(shared_host, **ALL_FEATURES | settings))
        return bots[-1]

    yield make_bot
    for bot in bots:
        shared_host.send_command("remove_bot", bot=bot.name)
    shared_host.ffmpeg.unblock_processes()


@pytest.fixture
def bot(make_bot):
    return make_bot()
