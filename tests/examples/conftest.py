import pytest

from tests.rig.redis_servers import redis_server


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path / 'jobs.db'}"
    else:
        with redis_server() as server:
            yield server.url
