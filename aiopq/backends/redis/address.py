"""Finds the server that holds an application's keys, from any of the Redis URLs."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode

from redis.asyncio import RedisCluster, Sentinel
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.connection import SSLConnection, parse_url
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import MasterNotFoundError
from redis.backoff import NoBackoff

from aiopq.checks import suggest

_DEFAULTS = {"socket_timeout": 5, "socket_connect_timeout": 2, "socket_keepalive": True}
_OPTIONS = (
    *("db", "username", "password", "client_name", "socket_timeout", "socket_connect_timeout"),
    *("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs", "ssl_check_hostname"),
    *("replicas", "sentinel_password"),
)
_MALFORMED = (
    "the Redis URL is malformed; write redis://[user:password@]host[:port][/db], unix:///path, "
    "redis+cluster://host:port,… or redis+sentinel://host:port,…/service[/db], "
    "with any of / ? # @ in a password percent-encoded"
)


@dataclass(frozen=True)
class Address:
    name: str  # For messages, so without credentials or options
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
        except MasterNotFoundError:  # Its text is pages of connection settings.
            raise MasterNotFoundError(
                f"no Sentinel names a primary for {self.service!r}; if they are up, check the "
                "service's name and the options sentinel_password and ssl_ca_certs"
            ) from None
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
    scheme, _, rest = url.partition("://")
    kind, _, topology = scheme.replace("valkey", "redis").partition("+")
    rest, _, query = rest.partition("?")
    authority, slash, path = rest.partition("/")
    credentials, at, hosts = authority.rpartition("@")
    shown, service, database = f"{scheme}://{hosts}{slash}{path}", "", path
    if topology == "sentinel":
        service, _, database = path.partition("/")
    # After a bare / ? or # in a password, its pieces would pass for a host, a path or options.
    if "#" in url or "@" in query or ("," in hosts and not topology):
        raise ValueError(_MALFORMED)
    if (hosts or not path) if kind == "unix" else not (database or "0").strip("/").isdigit():
        raise ValueError(_MALFORMED)
    if topology == "sentinel" and (not service or "@" in service):
        raise ValueError(_MALFORMED)

    given = dict(parse_qsl(query, keep_blank_values=True))
    _check_options(given, kind, topology)
    replicas, password = int(given.pop("replicas", 0)), given.pop("sentinel_password", None)
    urls = (f"{kind}://{credentials}{at}{it.strip()}/{database}" for it in hosts.split(","))
    try:
        each: list[dict[str, Any]] = [dict(parse_url(f"{it}?{urlencode(given)}")) for it in urls]
    except ValueError:  # Its text may quote a piece of the password.
        raise ValueError(_MALFORMED) from None
    port = 26379 if service else 6379
    nodes = [(node.get("host", "localhost"), node.get("port", port)) for node in each]
    options = _DEFAULTS | each[0]
    if kind == "unix":
        del options["socket_keepalive"]
    if topology == "cluster" and options.get("db"):
        raise ValueError("a Redis Cluster has only database 0; keep applications apart with name=")
    return Address(
        f"Redis at {shown}", topology, nodes, unquote(service), replicas, options, password
    )


def _check_options(given: dict[str, str], kind: str, topology: str) -> None:
    for name in given:
        if name not in _OPTIONS:
            raise ValueError(f"the Redis URL has no option {name!r}; {suggest(name, _OPTIONS)}")
        if name.startswith("ssl_") and kind != "rediss":
            raise ValueError(f"the option {name} needs TLS; begin the URL with rediss://")
    if "sentinel_password" in given and topology != "sentinel":
        raise ValueError("the option sentinel_password needs a redis+sentinel:// URL")
    if not given.get("replicas", "0").isdecimal():
        raise ValueError("the option replicas must be a whole number, as in ?replicas=1")
