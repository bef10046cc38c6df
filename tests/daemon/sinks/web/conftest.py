import pytest

from tests.daemon.pipelines.battery.lab import Lab
from tests.daemon.sinks.web.site import Site


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    lab.stop()


@pytest.fixture
def site(lab):
    with Site(lab.start().engine, names=("Plant.example",)) as running:
        yield running
