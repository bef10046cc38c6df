import pytest

from tests.daemon.sinks.web.plant import Site


@pytest.fixture
def site():
    running = Site()
    yield running
    running.close()
