"""The two stores: how to reach, disturb and measure each."""

import asyncio
import time
from contextlib import ExitStack, closing, contextmanager, suppress

import apsw

from tests.rig.proxy import proxy
from tests.rig.redis_servers import redis_server


class Sqlite:
    def __init__(self, directory):
        self._path = directory / "jobs.db"
        self.url = f"sqlite:///{self._path}"

    def route(self):
        """The URL for one more seat."""
        return self.url

    async def hold_lock(self, seconds):
        with closing(apsw.Connection(str(self._path))) as connection:
            while not await _lock(connection):
                pass
            await asyncio.sleep(seconds)

    async def is_blocked(self):
        """A process that is frozen in a transaction keeps all others out."""
        with closing(apsw.Connection(str(self._path))) as connection:
            return not await _lock(connection)

    def size(self):
        """Its rows, and the bytes of its pages in use."""
        with closing(apsw.Connection(str(self._path))) as connection:
            tables = connection.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").get
            rows = sum(connection.execute(f"SELECT count(*) FROM {it}").get for it in tables)
            pages = connection.pragma("page_count") - connection.pragma("freelist_count")
            return rows, pages * connection.pragma("page_size")


class Redis:
    def __init__(self, server, stack):
        self.server = server
        self.url = server.url
        self.proxies = {}
        self._stack = stack

    def route(self):
        """Each seat has a proxy of its own, so that one can be cut off alone."""
        front = self._stack.enter_context(proxy(self.server))
        self.proxies[front.url] = front
        return front.url

    async def is_blocked(self):
        return False

    def size(self):
        """The members of all its keys, and their bytes."""
        with self.server.client(decode_responses=True) as client:
            lengths = {"hash": client.hlen, "zset": client.zcard, "list": client.llen}
            lengths |= {"set": client.scard, "string": client.exists, "none": client.exists}
            keys = client.keys()
            members = sum(lengths[client.type(key)](key) for key in keys)
            return members, sum(client.memory_usage(key) or 0 for key in keys)


@contextmanager
def opened(backend, directory):
    if backend == "sqlite":
        yield Sqlite(directory)
        return
    with redis_server(appendonly=True, appendfsync="always") as server, ExitStack() as stack:
        yield Redis(server, stack)


async def _lock(connection):
    deadline = time.monotonic() + 0.3
    while time.monotonic() < deadline:
        with suppress(apsw.BusyError):
            connection.execute("BEGIN IMMEDIATE")
            return True
        await asyncio.sleep(0)
    return False
