from contextlib import AsyncExitStack

import pytest

from tests.backends.deployment import Deployment


@pytest.fixture
async def stack():
    """Servers that are entered here outlive the deployments that are made after them."""
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def deploy(stack, tmp_path):
    """Makes deployments. The options hold for all of their schedulers."""
    return lambda url, **options: stack.push_async_exit(Deployment(url, tmp_path, **options))


@pytest.fixture
def app_options():
    return {}


@pytest.fixture
def app(deploy, make_scheduler, app_options):
    """A deployment on each store."""
    settings = make_scheduler().settings
    return deploy(settings.url, name=settings.name, **app_options)


@pytest.fixture
def database(tmp_path):
    """The file of an SQLite store."""
    return tmp_path / "jobs.db"
