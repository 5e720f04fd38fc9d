"""How the Lua gets onto a Redis, and stays there."""

import pytest

from tests.backends.deployment import outcomes
from tests.rig.redis_servers import redis_server


@pytest.fixture
def server(stack):
    return stack.enter_context(redis_server())


@pytest.fixture
def admin(stack, server):
    return stack.enter_context(server.client(protocol=2, decode_responses=True))


def libraries(admin):
    return {library[1] for library in admin.execute_command("FUNCTION", "LIST")}


def load_library(admin, name):
    admin.function_load(f"#!lua name={name}\nredis.register_function('{name}', function() end)")


async def test_a_library_that_redis_has_lost_is_loaded_again(deploy, server, admin):
    tasks = await deploy(server.url).client(workers=1)
    [loaded] = libraries(admin)
    admin.function_flush()
    assert await outcomes(await tasks.echo.submit("again")) == ["again"]
    assert libraries(admin) == {loaded}


async def test_a_start_removes_other_releases_libraries_and_no_others(deploy, server, admin):
    stale = "aiopq_" + "0" * 40
    for name in stale, "aiopq_extras", "shop":
        load_library(admin, name)
    await deploy(server.url).client()
    left = libraries(admin)
    assert stale not in left
    assert {"aiopq_extras", "shop"} < left


@pytest.mark.parametrize("denied", ["-function -fcall", "-function|load", "-fcall"])
async def test_a_user_without_functions_can_work(deploy, server, admin, denied):
    admin.execute_command("ACL", "SETUSER", "jobs", "on", ">pw", "~*", "&*", "+@all")
    admin.execute_command("ACL", "SETUSER", "jobs", *denied.split())
    tasks = await deploy(f"redis://jobs:pw@{server.address}").client(workers=1)
    texts = ["small", "large" * 10_000]
    assert await outcomes(*await tasks.echo.submit_many(zip(texts))) == texts


async def test_a_full_redis_without_the_library_is_drained(deploy, server, admin):
    app = deploy(server.url)
    web = await app.client()
    job = await web.echo.submit("kept")
    admin.function_flush()
    admin.config_set("maxmemory", 1)
    await app.client(workers=1)
    assert await outcomes(job) == ["kept"]
    admin.config_set("maxmemory", 0)
    assert await outcomes(await web.echo.submit("accepted")) == ["accepted"]
    assert len(libraries(admin)) == 1
