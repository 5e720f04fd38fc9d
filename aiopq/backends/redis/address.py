"""Finds the server that holds an application's keys, from any of the Redis URLs."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode

from redis.asyncio import RedisCluster, Sentinel
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.connection import SSLConnection, parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

_DEFAULTS = {"socket_timeout": 5, "socket_connect_timeout": 2, "socket_keepalive": True}


@dataclass(frozen=True)
class Address:
    shown: str  # The URL without credentials or options, for messages
    topology: str  # "", "cluster" or "sentinel"
    nodes: list[tuple[str, int]]
    service: str
    replicas: int
    options: dict[str, Any] = field(repr=False)
    sentinel_password: str | None = field(repr=False)

    async def find_primary(self, key: str) -> dict[str, Any]:
        """The connection options of the server to write to now."""
        if not self.topology:
            return self.options
        host, port = await (self._ask_sentinels() if self.service else self._ask_cluster(key))
        return self.options | {"host": host, "port": port}

    async def _ask_sentinels(self) -> tuple[str, int]:
        options = self._client_options() | {"username": None, "password": self.sentinel_password}
        sentinels = Sentinel(self.nodes, sentinel_kwargs=options)
        try:
            return await sentinels.discover_master(self.service)  # type: ignore[no-any-return]
        finally:
            for sentinel in sentinels.sentinels:
                await sentinel.aclose()

    async def _ask_cluster(self, key: str) -> tuple[str, int]:
        nodes = [ClusterNode(host, port) for host, port in self.nodes]
        options = self._client_options()
        async with RedisCluster(startup_nodes=nodes, require_full_coverage=False, **options) as it:
            node = it.get_node_from_key(key)
            assert node
            return node.host, int(node.port)

    def _client_options(self) -> dict[str, Any]:
        options = {k: v for k, v in self.options.items() if k not in ("host", "port", "db")}
        options["ssl"] = options.pop("connection_class", None) is SSLConnection
        return options | {"retry": Retry(NoBackoff(), 0)}


def parse_address(url: str) -> Address:
    try:
        return _parse(url)
    except (ValueError, TypeError):  # Their text may quote a piece of the password.
        raise ValueError(
            "the Redis URL is malformed; write redis://[user:password@]host[:port][/db], "
            "redis+cluster://host:port,… or redis+sentinel://host:port,…/service[/db], "
            "with any of / ? # in the password percent-encoded"
        ) from None


def _parse(url: str) -> Address:
    scheme, _, rest = url.partition("://")
    kind, _, topology = scheme.replace("valkey", "redis").partition("+")
    rest, _, query = rest.partition("?")
    authority, slash, path = rest.partition("/")
    credentials, at, hosts = authority.rpartition("@")
    if "@" in path and kind != "unix":
        raise ValueError
    shown, service = f"{scheme}://{hosts}{slash}{path}", ""
    if topology == "sentinel":
        service, _, path = path.partition("/")
    if (topology == "sentinel" and not service) or (
        kind != "unix" and not (path or "0").strip("/").isdigit()
    ):
        raise ValueError
    given = dict(parse_qsl(query))
    replicas, sentinel_password = (
        int(given.pop("replicas", 0)),
        given.pop("sentinel_password", None),
    )
    each = [
        dict(parse_url(f"{kind}://{credentials}{at}{host.strip()}/{path}?{urlencode(given)}"))
        for host in (hosts.split(",") if topology else [hosts])
    ]
    port = 26379 if service else 6379
    nodes: list[Any] = [(node.get("host", "localhost"), node.get("port", port)) for node in each]
    options = _DEFAULTS | each[0]
    if kind == "unix":
        del options["socket_keepalive"]
    return Address(shown, topology, nodes, unquote(service), replicas, options, sentinel_password)
