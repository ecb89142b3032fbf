from contextlib import ExitStack

import pytest

from tests.support.bridge import HARNESS_CLASSES
from tests.support.bridge_site import serve_site
from tests.support.chromium import run_in_background


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    with serve_site(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture(scope="package")
def get_harness(site, tmp_path_factory):
    """Return a function that starts one shared harness for each route on first use."""
    harnesses = {}
    with ExitStack() as stack:

        def get_harness(name):
            if name not in harnesses:
                context = HARNESS_CLASSES[name].start_harness(tmp_path_factory.mktemp(name), site)
                harnesses[name] = stack.enter_context(run_in_background(context))
            return harnesses[name]

        yield get_harness


@pytest.fixture(params=HARNESS_CLASSES)
def harness(request, get_harness):
    harness = get_harness(request.param)
    yield harness
    harness.reset_state()


@pytest.fixture
def page(harness):
    page = harness.open_page()
    page.wait_welcomed()
    return page
