"""A value arrives equal and of the annotated type, or the submit refuses it."""

import enum
import functools
import math
from collections import OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, Field, SecretStr

import aiopq
from tests.backends.deployment import letter_of, outcomes, shown

NOON = datetime(2030, 1, 1, 12, 0, 0, 1, UTC)
BERLIN = ZoneInfo("Europe/Berlin")


class Colour(enum.Enum):
    RED = "red"


class Size(enum.IntEnum):
    LARGE = 3


class Word(enum.StrEnum):
    YES = "yes"


class Pair(NamedTuple):
    left: int
    right: bytes


@dataclass
class Point:
    x: float
    seen: datetime


@dataclass
class Landmark(Point):
    name: str = "tower"


@dataclass
class Parcel:
    content: Any


class Order(BaseModel):
    order_id: UUID = Field(alias="orderId")
    total: Decimal


class Login(BaseModel):
    password: SecretStr


class Redacted(BaseModel):
    token: str = Field(default="", exclude=True)


class Envelope(BaseModel):
    content: Any


ORDER = Order(orderId=UUID(int=7), total=Decimal("1.10"))
PLAIN = [None, True, 2**80, 0.1, -math.inf, "ü\0\n🙂", [1, ["a"]], {"a": {"b": 1.0}}, {}]
TYPED = [
    (UUID, UUID(int=7)),
    (datetime, NOON),
    (datetime, datetime(2030, 1, 1)),
    (date, date(2030, 1, 1)),
    (timedelta, timedelta(days=-1, microseconds=1)),
    (Decimal, Decimal("0.10")),
    (tuple[int, str], (1, "a")),
    (bytes, bytes(range(256))),
    (set[int], {1, 2}),
    (dict[int, UUID], {1: UUID(int=7)}),
    (PurePosixPath, PurePosixPath("/a")),
    (Colour, Colour.RED),
    (Size, Size.LARGE),
    (Word, Word.YES),
    (Pair, Pair(1, b"\xff")),
    (Point, Point(1.5, NOON)),
    (Order, ORDER),
    (list[Order | Point] | None, [ORDER, Point(0.0, NOON)]),
]
CHANGED = [
    (float, 1, 1.0),
    (Sequence[int], (1, 2), [1, 2]),
    (Mapping[str, int], OrderedDict(a=1), {"a": 1}),
    (datetime, NOON.astimezone(BERLIN), NOON),
]
REFUSED = [
    *((Any, value) for _, value in TYPED),
    (Any, [(1, 2)]),
    (Any, {1: "a"}),
    (Any, defaultdict(list)),
    (Any, object()),
    (Any, SecretStr("hunter2")),
    (SecretStr, SecretStr("hunter2")),
    (Login, Login(password="hunter2")),
    (Redacted, Redacted(token="hunter2")),
    (Point, Landmark(1.0, NOON)),
    (Point, {"x": 1.0, "seen": NOON}),
    (Parcel, Parcel((1, 2))),
    (Envelope, Envelope(content=UUID(int=7))),
    (int, "hunter2"),
    (int, "1"),
    (int, 1.5),
    (int, None),
    (float, 2**60 + 1),
    (str, "\ud800"),
    (str | bytes, b"text"),
    (str | UUID, str(UUID(int=7))),
    (dict, {"a": (1,)}),
    (Literal["a"], "b"),
]


@pytest.fixture
async def mirror(start):
    """Makes a task that returns its argument, with one annotation for both."""
    scheduler = await start()

    def mirror(kind):
        async def mirror(value):
            return value

        if kind is not Any:
            mirror.__annotations__ = {"value": kind, "return": kind}
        return scheduler.task(mirror, name=f"mirror-{len(scheduler.tasks)}")

    return mirror


@pytest.mark.stores_only
async def test_values_go_there_and_back_unchanged(mirror):
    for kind, value in [*TYPED, *((Any, it) for it in PLAIN)]:
        [got] = await outcomes(await mirror(kind).submit(value))
        assert (got, type(got)) == (value, type(value))


@pytest.mark.stores_only
async def test_the_allowed_changes_keep_the_value(mirror):
    for kind, value, expected in CHANGED:
        [got] = await outcomes(await mirror(kind).submit(value))
        assert (got, type(got)) == (expected, type(expected))
    for kind in Any, float, float | None:
        assert math.isnan(*await outcomes(await mirror(kind).submit(math.nan)))
    repeated_hour = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=BERLIN)
    [got] = await outcomes(await mirror(datetime).submit(repeated_hour))
    assert got.timestamp() == repeated_hour.timestamp()


@pytest.mark.parametrize(("kind", "value"), REFUSED, ids=lambda it: type(it).__name__)
async def test_a_value_that_would_change_is_refused_by_name_and_not_shown(database, kind, value):
    scheduler = aiopq.Scheduler(f"sqlite:///{database}")

    @scheduler.task
    async def keep(fine: int, doubtful: kind) -> None: ...

    async with scheduler:
        with pytest.raises(TypeError, match="'doubtful'") as caught:
            await keep.submit(1, value)
        assert "hunter2" not in shown(caught.value)
        assert await scheduler.jobs() == []


@pytest.mark.stores_only
async def test_a_job_gets_a_copy_of_what_was_submitted(mirror):
    job = await mirror(list[int]).options(delay=0.05).submit(numbers := [1])
    numbers.append(2)
    assert await outcomes(job) == [[1]]


@pytest.mark.stores_only
async def test_every_kind_of_parameter_arrives_as_it_was_passed(scheduler):
    @scheduler.task
    async def show(a: int, /, b: int = 2, *rest: UUID, self: bytes, **more: Decimal) -> str:
        return repr((a, b, rest, self, more))

    for args, kwargs in [((1,), {}), ((1, 3, UUID(int=7)), {"a": Decimal(1)})]:
        job = await show.submit(*args, self=b"x", **kwargs)
        assert await outcomes(job) == [await show(*args, self=b"x", **kwargs)]
    with pytest.raises(TypeError, match="self"):
        await show.submit(1)


@pytest.mark.stores_only
async def test_a_decorator_may_supply_an_argument_if_it_names_the_others(scheduler):
    async def double(session: object, price: Decimal) -> Decimal:
        return 2 * price

    named = functools.wraps(double)(lambda price: double(object(), price))
    vague = functools.wraps(double)(lambda *args: double(object(), *args))
    job = await scheduler.task(named, name="named").submit(Decimal(2))
    assert await outcomes(job) == [Decimal(4)]
    with pytest.raises(TypeError, match="a decorator that supplies one must name the others"):
        await scheduler.task(vague, name="vague").submit(Decimal(2))


@pytest.mark.stores_only
async def test_a_result_that_cannot_be_stored_becomes_a_letter_and_is_not_retried(scheduler):
    @scheduler.task(retry=3)
    async def opaque(size: int):
        return object()

    letter = await letter_of(await opaque.submit(3))
    assert (letter.attempts, letter.args) == (1, (3,))
    assert "the result of" in letter.error
    assert await scheduler.dead.list() == [letter]
