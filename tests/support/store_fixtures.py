import pytest

from spamd.config.schema import Config
from tests.support import postgres
from tests.support.site import Site


@pytest.fixture(scope="session")
def database_server():
    with postgres.run_server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def config(request, tmp_path):
    """A test that uses this runs on both databases."""
    is_shared = request.param == "postgresql"
    url = request.getfixturevalue("database_server").create_database() if is_shared else None
    return Config(state=tmp_path / "state", store=url)


@pytest.fixture
def site(config):
    with Site(config) as site:
        yield site
