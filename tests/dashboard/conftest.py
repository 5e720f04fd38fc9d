import pytest

from tests.dashboard.host import client_of


@pytest.fixture
async def client(scheduler):
    async with client_of(scheduler) as client:
        yield client
