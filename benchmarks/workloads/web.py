"""Jobs as a FastAPI service makes them: from an endpoint, and with a model for an argument."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel

from benchmarks.systems import Subject
from benchmarks.trial import Figures
from benchmarks.workloads import check
from benchmarks.workloads.bodies import noop, tally
from benchmarks.workloads.throughput import fill_and_drain, numbered, produce


class Line(BaseModel):
    article: str
    quantity: int
    price: float


class Order(BaseModel):
    customer: str
    lines: list[Line]


def ship(a: int, b: Order) -> None:
    check(isinstance(b, Order), "the model did not arrive as a model")
    tally.add()


async def models(subject: Subject, size: int) -> Figures:
    system = await subject.open(ship)
    lines = [Line(article=f"A-{number}", quantity=number, price=9.5) for number in range(3)]
    order = Order(customer="acme", lines=lines)
    submitting = produce(subject, system.submit, [(a, order) for a in range(size)])
    return await fill_and_drain(subject, system, submitting, size)


async def endpoint(subject: Subject, size: int) -> Figures:
    """Requests go straight to the ASGI app, so that no client or socket dilutes the difference."""
    system, app = await subject.open(noop), FastAPI()
    app.post("/jobs", status_code=202)(system.endpoint())

    async def receive() -> dict[str, Any]:
        return {"type": "http.request"}

    async def send(message: dict[str, Any]) -> None:
        check(message.get("status", 202) == 202, "the endpoint refused a request")

    async def request(a: int, b: int) -> None:
        scope = {"type": "http", "method": "POST", "path": "/jobs", "headers": []}
        await app(scope | {"query_string": b"a=%d&b=%d" % (a, b)}, receive, send)

    return await fill_and_drain(subject, system, produce(subject, request, numbered(size)), size)
