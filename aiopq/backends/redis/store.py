"""Runs the scripts on the right server, and listens for other processes' news."""

import asyncio
import hashlib
import logging
import math
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache
from importlib.resources import files
from itertools import zip_longest
from typing import Any
from urllib.parse import quote

from orjson import dumps, loads
from redis import exceptions
from redis.asyncio import Connection
from redis.asyncio.connection import AbstractConnection

from aiopq.backends import refusals
from aiopq.backends.durable.link import PATIENCE
from aiopq.backends.durable.wire import (
    FORMAT_VERSION,
    Batch,
    Census,
    Refusal,
    Reply,
    Stored,
    check_format,
)
from aiopq.backends.port import Query
from aiopq.backends.redis.address import parse_address
from aiopq.errors import StoreError, StoreUnavailable
from aiopq.jobs.settings import Settings

logger = logging.getLogger("aiopq")

_EXCHANGE = (
    *("storage", "queues", "gates", "flow"),
    *("outcomes", "inserts", "commands", "upkeep", "exchange"),
)
_READ = "storage", "read"
_TIME_TO_REPLICATE = 1000  # ms
_RESUBSCRIBE_DELAY = 0.1
_CLIENT_ERRORS = exceptions.RedisError, exceptions.RedisClusterException, OSError
# Answers that mean: not here, or not now.
_PASSING = re.compile(r"READONLY|read only|MOVED|ASK |TRYAGAIN|CLUSTERDOWN|LOADING|BUSY|MASTERDOWN")


@cache
def _script(parts: tuple[str, ...]) -> tuple[str, str]:
    """The text of a script, and its digest."""
    text = "\n".join((files(__package__) / "lua" / f"{it}.lua").read_text("utf-8") for it in parts)
    return text, hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()


class _Channel:
    """One connection to the primary. After any failure it looks for the primary anew."""

    def __init__(self, connect: Callable[[], Any], where: str) -> None:
        self._connect = connect
        self._where = where
        self._connection: AbstractConnection | None = None
        self._lock = asyncio.Lock()
        self._closed = False

    @asynccontextmanager
    async def use(self) -> AsyncIterator[AbstractConnection]:
        async with self._lock:
            if self._closed:
                raise refusals.stopped()
            try:
                if self._connection is None:
                    self._connection = await self._connect()
                yield self._connection
            except BaseException as error:
                await self._disconnect()
                if isinstance(error, _CLIENT_ERRORS):
                    raise _translate(error, self._where) from None
                raise

    async def close(self) -> None:
        self._closed = True
        await self._disconnect()

    async def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.disconnect(nowait=True)


class RedisStore:
    parallel = True

    def __init__(self, settings: Settings) -> None:
        self._address = parse_address(settings.url)
        self._settings = settings
        self._where = f"Redis at {self._address.shown}"
        self._prefix = f"aiopq:{{{quote(settings.name, safe='')}}}:"
        # The second key never exists. While a cluster moves the slot, it therefore refuses the
        # scripts, which would otherwise see only some of their keys.
        self._keys = 2, f"{self._prefix}format", f"{self._prefix}absent"

    async def open(self, client: str, on_change: Callable[[bool, bool], None]) -> None:
        channels = (_Channel(self._connect, self._where) for _ in range(3))
        self._writer, self._reader, self._listener = channels
        try:
            async with self._writer.use() as connection:
                await self._vet(connection)
        except BaseException:
            await self._writer.close()
            raise
        self._listening = asyncio.create_task(self._listen(client, on_change))

    async def close(self) -> None:
        # redis-py sends through wait_for, which on Python 3.11 can swallow a cancellation.
        while self._listening.cancel():
            await asyncio.wait([self._listening], timeout=_RESUBSCRIBE_DELAY)
        for channel in self._writer, self._reader:
            await channel.close()

    async def exchange(self, batch: Batch, bodies: Sequence[bytes]) -> Reply:
        async with self._writer.use() as connection:
            now, text, rows, found = await self._run(connection, _EXCHANGE, dumps(batch), *bodies)
            if self._address.replicas and (bodies or _has_questions(batch)):
                await self._replicate(connection)
        summary = loads(text)
        summary["now"] = now  # The summary may be an old one, from a receipt.
        return Reply(summary, {stored[0]["id"]: stored for stored in _stored(rows, found)})

    async def load(self, ids: Sequence[str], bodies: bool) -> list[Stored]:
        return _stored(*await self._read("load", ids=ids, bodies=bodies))

    async def page(self, query: Query, bodies: bool) -> list[Stored]:
        page: list[Stored] = []
        after = query.after or ""
        while len(page) < query.limit:
            left = query.limit - len(page)
            rows, found, cursor = await self._read(
                "page", filters=query.filters, after=after, limit=left, bodies=bodies
            )
            page += _stored(rows, found)
            if not (after := cursor.decode()):
                break
        return page

    async def census(self, detailed: bool) -> Census:
        return loads(await self._read("census", detailed=detailed))  # type: ignore[no-any-return]

    async def schedules(self, name: str | None) -> list[str]:
        found = await self._read("schedules", **({} if name is None else {"name": name}))
        return [loads(record)["text"] for record in found if record]

    async def _connect(self) -> AbstractConnection:
        options = dict(await self._address.find_primary(self._keys[1]))
        # RESP2 gives scripts' replies and subscriptions one shape on every server.
        connection: AbstractConnection = options.pop("connection_class", Connection)(
            **options | {"protocol": 2}
        )
        await connection.connect()  # type: ignore[no-untyped-call]
        return connection

    async def _vet(self, connection: AbstractConnection) -> None:
        """Refuse a server that could lose jobs."""
        info = await _info(connection)
        if (policy := info.get("maxmemory_policy", "")).startswith("allkeys"):
            raise StoreError(
                f"{self._where} has maxmemory-policy {policy}, so it could evict jobs; "
                "set maxmemory-policy noeviction, or use another server"
            )
        if self._settings.create:
            with suppress(exceptions.OutOfMemoryError):  # Workers are what frees memory.
                await _call(connection, "SET", self._keys[1], FORMAT_VERSION, "NX")
            if info.get("aof_enabled") == "0":
                message = (
                    "%s has no append-only file, so its restart loses jobs; set appendonly yes"
                )
                logger.warning(message, self._where)
        found = await _call(connection, "GET", self._keys[1])
        check_format(found and int(found), f"{self._where} for the name {self._settings.name!r}")

    async def _replicate(self, connection: AbstractConnection) -> None:
        wanted = self._address.replicas
        if (reached := await _call(connection, "WAIT", wanted, _TIME_TO_REPLICATE)) < wanted:
            raise StoreUnavailable(
                f"only {reached} of {wanted} replicas of {self._where} confirmed the write"
            )

    async def _listen(self, client: str, on_change: Callable[[bool, bool], None]) -> None:
        work, mail = f"{self._prefix}work".encode(), f"{self._prefix}mail:{client}".encode()
        serves = any(self._settings.slots.values())
        while True:
            with suppress(StoreError):
                async with self._listener.use() as connection:
                    await connection.send_command("SUBSCRIBE", mail, *[work] * serves)
                    while True:
                        # Confirmations count too: anything may have happened before them.
                        _, channel, sender = await connection.read_response(timeout=math.inf)
                        if sender != client.encode():
                            on_change(channel == work, channel == mail)
            await asyncio.sleep(_RESUBSCRIBE_DELAY)

    async def _read(self, what: str, **request: Any) -> Any:
        async def read() -> Any:
            async with self._reader.use() as connection:
                return await self._run(connection, _READ, what, dumps(request))

        try:
            async with asyncio.timeout(PATIENCE):  # Other reads may be in line ahead of it.
                with suppress(StoreUnavailable):  # The server may have dropped an idle connection.
                    return await read()
                return await read()
        except TimeoutError:
            raise StoreUnavailable(f"{self._where} does not answer") from None

    async def _run(self, connection: AbstractConnection, parts: tuple[str, ...], *args: Any) -> Any:
        text, digest = _script(parts)
        try:
            return await _call(connection, "EVALSHA", digest, *self._keys, *args)
        except exceptions.NoScriptError:
            return await _call(connection, "EVAL", text, *self._keys, *args)


async def _call(connection: AbstractConnection, *command: Any) -> Any:
    await connection.send_command(*command, check_health=False)
    return await connection.read_response()


async def _info(connection: AbstractConnection) -> dict[str, str]:
    text = (await _call(connection, "INFO")).decode(errors="replace")
    return dict(line.split(":", 1) for line in text.splitlines() if ":" in line)


def _has_questions(batch: Batch) -> bool:
    return any("n" in command for command in batch["commands"])


def _stored(rows: bytes, bodies: list[bytes | None]) -> list[Stored]:
    return [(row, body or b"") for row, body in zip_longest(loads(rows), bodies) if row]


def _translate(error: Exception, where: str) -> StoreError:
    if isinstance(error, exceptions.AuthenticationError):
        return Refusal(f"{where} refused the user name or password; check the URL")
    if newer := re.match(r"FORMAT (\d+)", str(error)):
        return Refusal(f"{where} now has format version {newer[1]}; upgrade aiopq")
    if isinstance(error, exceptions.MovedError):
        return StoreUnavailable(
            f"{where} has the jobs on another node; only a redis+cluster:// URL follows them"
        )
    passing = exceptions.ClusterError | exceptions.AskError | exceptions.TryAgainError
    refused = isinstance(error, exceptions.ResponseError) and not isinstance(error, passing)
    if refused and not _PASSING.search(str(error)):
        return Refusal(f"{where} refused: {error}")
    return StoreUnavailable(f"{where} is unavailable: {str(error) or type(error).__name__}")
