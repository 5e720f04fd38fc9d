"""The ways in which a Redis can be set up, reached and moved."""

import asyncio
import time
from contextlib import suppress
from itertools import count

import pytest

import aiopq
from aiopq.backends.redis.channel import Channel
from tests.backends.deployment import eventually, outcomes, shown
from tests.rig.ports import HOST
from tests.rig.redis_cluster import SLOTS, _reserve_node, redis_cluster
from tests.rig.redis_sentinel import redis_sentinel
from tests.rig.redis_servers import redis_server, tls_options, tls_server, unstarted_server

PASSWORD = "open/sesame"
SERVERS = {
    "tls": tls_server,
    "socket": lambda: redis_server(unix=True),
    "socket with a password": lambda: redis_server(unix=True, password=PASSWORD),
    "password": lambda: redis_server(password=PASSWORD),
}


@pytest.mark.parametrize("kind", SERVERS)
async def test_a_job_crosses_processes(deploy, stack, kind):
    app = deploy(stack.enter_context(SERVERS[kind]()).url)
    await app.worker()
    assert await outcomes(await (await app.client()).echo.submit("there")) == ["there"]


async def test_a_certificate_that_nobody_vouches_for_is_refused(deploy, stack):
    url, _, _ = stack.enter_context(tls_server()).url.partition("?")
    with pytest.raises(aiopq.StoreError, match="certificate verify failed"):
        await deploy(url).client()


@pytest.mark.parametrize("login", ["", ":wrong-guess@", "nobody:wrong-guess@"])
async def test_a_wrong_password_is_refused_and_not_shown(deploy, stack, login, caplog):
    server = stack.enter_context(redis_server(password=PASSWORD))
    with pytest.raises(aiopq.StoreError, match="password") as caught:
        await deploy(f"redis://{login}{server.address}/0").client()
    assert "wrong-guess" not in shown(caught.value) + caplog.text


async def test_a_user_who_may_only_touch_aiopqs_keys_can_work(deploy, stack):
    server = stack.enter_context(redis_server())
    with server.client() as client:
        rules = ["on", ">pw", "~aiopq:*", "+@all", "-@dangerous", "+info"]
        if "channels" in str(client.execute_command("ACL", "GETUSER", "default")):
            rules.append("&aiopq:*")
        client.execute_command("ACL", "SETUSER", "jobs", *rules)
    tasks = await deploy(f"redis://jobs:pw@{server.address}").client(workers=1)
    assert await outcomes(await tasks.echo.submit("allowed")) == ["allowed"]


@pytest.mark.parametrize("policy", ["allkeys-lru", "allkeys-random"])
async def test_a_redis_that_may_evict_jobs_is_refused_with_the_remedy(deploy, stack, policy):
    server = stack.enter_context(redis_server(maxmemory_policy=policy))
    with pytest.raises(aiopq.StoreError, match=f"{policy}.*noeviction"):
        await deploy(server.url).client()


@pytest.mark.parametrize("appendonly", [False, True])
async def test_only_a_redis_without_a_log_gets_a_warning(deploy, stack, caplog, appendonly):
    server = stack.enter_context(redis_server(appendonly=appendonly, password=PASSWORD))
    await deploy(server.url).client()
    assert ("appendonly yes" in caplog.text) is not appendonly
    assert "sesame" not in caplog.text


async def test_a_redis_that_is_loading_its_log_is_not_taken_for_one_without(
    deploy, stack, caplog, monkeypatch
):
    server, call = stack.enter_context(redis_server(appendonly=True)), Channel.call

    async def finish_loading_after_info(channel, *commands):
        if commands == (("INFO",),):
            return b"loading:1\r\naof_enabled:0\r\n"
        return await call(channel, *commands)

    monkeypatch.setattr(Channel, "call", finish_loading_after_info)
    with pytest.raises(aiopq.StoreUnavailable, match="still loading"):
        await deploy(server.url).client()
    assert "appendonly" not in caplog.text


async def test_concurrent_lookups_share_a_read(deploy, stack):
    server = stack.enter_context(redis_server())
    jobs = await (await deploy(server.url).client()).echo.submit_many([("x",)] * 200)
    with server.client() as client:
        client.config_resetstat()
        await asyncio.gather(*(job.status() for job in jobs))
        assert client.info("commandstats")["cmdstat_evalsha"]["calls"] < 5


async def test_any_node_of_a_cluster_leads_to_each_application(deploy, shared_cluster):
    addresses = [node.address for node in shared_cluster.nodes]
    for name in ("a", "b", "c"):  # Their slots are on three nodes.
        app = deploy(f"redis+cluster://{','.join(addresses)}", name=name)
        job = await (await app.client()).echo.submit(name)
        await app.client(url=f"valkey+cluster://{addresses[2]}/0", workers=1)
        assert await outcomes(job) == [name]


async def test_a_plain_url_to_a_cluster_says_which_url_to_use(deploy, shared_cluster):
    with pytest.raises(aiopq.StoreError, match=r"redis\+cluster://"):
        await deploy(shared_cluster.nodes[0].url, name="a").client()


class Load:
    """Producers that submit until told to end, and keep the handle of each accepted job."""

    def __init__(self, app, tasks):
        self.accepted = {}
        self._tasks = tasks
        self._labels = map(str, count())
        self._ended = False
        self._producers = asyncio.gather(*(self._produce() for _ in range(4)))
        app.callback(self._producers.cancel)

    async def grows(self):
        target = len(self.accepted) + 100
        await eventually(lambda: len(self.accepted) >= target)

    async def ends_with_nothing_lost(self):
        self._ended = True
        await self._producers
        assert await outcomes(*self.accepted.values()) == list(self.accepted)

    async def _produce(self):
        while not self._ended:
            label = next(self._labels)
            with suppress(aiopq.StoreUnavailable):
                self.accepted[label] = await self._tasks.note.submit(label, 0.01)
            await asyncio.sleep(0.005)


async def test_work_goes_on_while_a_cluster_moves_the_applications_slot(deploy, stack):
    cluster = stack.enter_context(redis_cluster())
    app = deploy(cluster.url, name="b")  # Its slot is on the first node.
    await app.worker()
    load = Load(app, await app.client())
    await load.grows()
    await asyncio.to_thread(move_slot, "b", *cluster.nodes)
    await load.grows()
    await load.ends_with_nothing_lost()
    assert sorted(app.journal.labels("start")) == sorted(load.accepted)


def move_slot(name, source, target, bystander):
    with source.client() as old, target.client() as new, bystander.client() as other:
        slot = old.execute_command("CLUSTER", "KEYSLOT", name)
        old_id, new_id = (it.execute_command("CLUSTER", "MYID") for it in (old, new))
        new.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", old_id)
        old.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", new_id)
        while keys := old.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 1):
            old.migrate(HOST, target.port, keys, 0, 5000)
            time.sleep(0.01)
        for node in new, old, other:
            node.execute_command("CLUSTER", "SETSLOT", slot, "NODE", new_id)


@pytest.mark.parametrize("option", ["", "?replicas=1"], ids=["asynchronous", "confirmed"])
async def test_work_goes_on_when_sentinel_fails_over_under_load(deploy, stack, option):
    group = stack.enter_context(redis_sentinel())
    app = deploy(group.url + option)
    await app.worker()
    load = Load(app, await app.client())
    await load.grows()
    if option:
        group.primary.kill()  # In mid-stream: no help from a replica that has caught up
    else:
        group.kill_primary()
    await asyncio.to_thread(group.wait_for_failover)
    if option:
        await asyncio.to_thread(rejoin, group.replica, group.primary)
    await load.grows()
    await load.ends_with_nothing_lost()


def rejoin(server, primary):
    """Sentinel would do this too, but only after some seconds."""
    server.restart()
    with server.client() as client:
        client.replicaof(HOST, primary.port)


async def test_a_submit_that_asks_for_a_replica_waits_for_one(deploy, stack, caplog):
    primary = stack.enter_context(redis_server(repl_diskless_sync_delay=0))
    replica = stack.enter_context(redis_server())
    app = deploy(f"{primary.url}?replicas=1")
    submit = asyncio.create_task((await app.client()).echo.submit("copied"))
    await eventually(lambda: "only 0 of 1 replicas" in caplog.text)
    assert not submit.done()
    with replica.client() as client:
        client.replicaof(HOST, primary.port)
        [job] = await outcomes(submit)
        primary.kill()
        client.replicaof("NO", "ONE")
    await asyncio.to_thread(primary.restart)  # So that the first client's stop need not wait
    heir = await app.client(url=replica.url, workers=1)
    assert await outcomes(heir.scheduler.job(job.id)) == ["copied"]


async def test_sentinels_may_have_a_password_of_their_own(deploy, stack):
    primary = stack.enter_context(redis_server(password="data"))
    sentinel = stack.enter_context(unstarted_server())
    sentinel.url = f"redis://:watch@{sentinel.address}"
    monitor = [f"sentinel monitor jobs {HOST} {primary.port} 1", "sentinel auth-pass jobs data"]
    sentinel.start("--sentinel", directives=monitor, requirepass="watch")
    app = deploy(f"redis+sentinel://:data@{sentinel.address}/jobs?sentinel_password=watch")
    tasks = await app.client(workers=1)
    assert await outcomes(await tasks.echo.submit("found")) == ["found"]

    for url in app.url.replace("=watch", "=wrong-guess"), app.url.replace("/jobs", "/misspelt"):
        with pytest.raises(aiopq.StoreError, match=r"Sentinel.*sentinel_password") as caught:
            await app.client(url=url)
        assert not any(it in shown(caught.value) for it in ("wrong-guess", "watch", "data"))


def start_on_tls(server, certified, *flags, **options):
    """Start with another server's certificate, and return the options that a URL then needs."""
    ca_file = certified.directory / "ca.pem"
    # Servers announce addresses, and the certificate only has a name.
    query = f"?ssl_ca_certs={ca_file}&ssl_check_hostname=false"
    server.url = f"rediss://{server.address}{query}"
    server.start(*flags, **tls_options(server, certified.directory), **options)
    return query


async def test_a_sentinel_and_its_primary_may_speak_only_tls(deploy, stack):
    primary, sentinel = stack.enter_context(tls_server()), stack.enter_context(unstarted_server())
    monitor = [f"sentinel monitor jobs {HOST} {primary.port} 1"]
    query = start_on_tls(sentinel, primary, "--sentinel", directives=monitor, tls_replication=True)
    tasks = await deploy(f"rediss+sentinel://{sentinel.address}/jobs{query}").client(workers=1)
    assert await outcomes(await tasks.echo.submit("found")) == ["found"]


async def test_a_cluster_may_speak_only_tls(deploy, stack):
    node, certified = _reserve_node(stack), stack.enter_context(tls_server())
    query = start_on_tls(node, certified, cluster_enabled=True, tls_cluster=True)
    with node.client() as client:
        client.execute_command("CLUSTER", "ADDSLOTS", *range(SLOTS))
        await eventually(lambda: client.cluster("INFO")["cluster_state"] == "ok")
    tasks = await deploy(f"rediss+cluster://{node.address}{query}").client(workers=1)
    assert await outcomes(await tasks.echo.submit("found")) == ["found"]
