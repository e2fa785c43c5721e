import pytest

from tests.forward.alertmanager import Alertmanager
from tests.forward.plant import Hook


@pytest.fixture
def alertmanager(tmp_path):
    with Alertmanager(tmp_path / "alertmanager") as server:
        yield server


@pytest.fixture
def hook():
    with Hook() as server:
        yield server
