"""A service that delivers webhooks for its tenants.

    uvicorn examples.webhooks:app
    AIOPQ_URL=sqlite:///jobs.db uvicorn examples.webhooks:app --workers 2

It trusts its callers. Before others can reach it, add authentication and restrict the URLs.
"""

import asyncio
import logging
import os
from collections import defaultdict
from typing import Annotated

import httpx
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, HttpUrl

import aiopq

PLANS = {"acme": "paid", "bulkmail": "free", "corner-shop": "free"}
PRIORITIES = {"paid": aiopq.HIGH, "free": aiopq.NORMAL}

logger = logging.getLogger(__name__)
scheduler = aiopq.Scheduler(os.environ.get("AIOPQ_URL", "memory://"), tenant_capacity=1000)
http = scheduler.resource(httpx.AsyncClient)
app = FastAPI(lifespan=scheduler.lifespan)


@scheduler.task(retry=aiopq.Retry(attempts=4, on=httpx.HTTPError), timeout=30, wait=0)
async def deliver(url: str, body: str) -> int:
    response = await http.get().post(url, content=body)
    if response.status_code in (429, 503):
        raise aiopq.RetryAfter(response.headers.get("Retry-After"))
    return response.raise_for_status().status_code


deliver.limit(
    aiopq.Limit("host", concurrency=2, rate=10, per=1), key=lambda url, body: httpx.URL(url).host
)


@scheduler.task(priority=aiopq.LOW)
async def reindex(tenant: str) -> dict[str, list[str]]:
    """Group the ids of a tenant's deliveries by state."""
    deliveries = await scheduler.jobs(task=deliver, tenant=tenant, limit=10_000)
    index = defaultdict(list)
    for done, delivery in enumerate(deliveries, 1):
        index[delivery.state].append(delivery.id)
        aiopq.current_job().progress(done, len(deliveries))
    return dict(index)


@scheduler.task
async def count_failures(tenant: str) -> int:
    return len(await scheduler.dead.list(task=deliver, tenant=tenant, limit=10_000))


@scheduler.cron("30 2 * * *", tz="Europe/Berlin", priority=aiopq.LOW)
async def nightly_report() -> dict[str, int]:
    jobs = await count_failures.submit_many([(tenant,) for tenant in PLANS])
    report = dict(zip(PLANS, await asyncio.gather(*jobs), strict=True))
    logger.info("undelivered webhooks: %s", report)
    return report


class Webhook(BaseModel):
    url: HttpUrl
    body: str


async def known_tenant(tenant: str) -> str:
    if tenant not in PLANS:
        raise HTTPException(404, f"no such tenant; try one of {', '.join(PLANS)}")
    return tenant


Tenant = Annotated[str, Depends(known_tenant)]


@app.post("/tenants/{tenant}/hooks", status_code=202)
async def send_webhook(tenant: Tenant, hook: Webhook) -> str:
    as_tenant = deliver.options(tenant=tenant, priority=PRIORITIES[PLANS[tenant]])
    return (await as_tenant.submit(str(hook.url), hook.body)).id


@app.post("/tenants/{tenant}/reindex", status_code=202)
async def request_reindex(tenant: Tenant) -> str:
    return (await reindex.options(tenant=tenant, key="index", debounce=2).submit(tenant)).id


@app.post("/report")
async def report_now() -> dict[str, int]:
    job = await nightly_report.submit()
    return await job


@app.get("/jobs/{job_id}")
async def job_status(job_id: str) -> aiopq.Status:
    if status := await scheduler.status(job_id):
        return status
    raise HTTPException(404, "no such job")


@app.get("/tenants/{tenant}/dead")
async def dead_letters(tenant: Tenant) -> list[aiopq.DeadLetter]:
    return await scheduler.dead.list(tenant=tenant)


@app.exception_handler(aiopq.QueueFull)
async def come_back_later(request: Request, full: aiopq.QueueFull) -> JSONResponse:
    return JSONResponse(
        {"detail": "too much is waiting"}, 503, {"Retry-After": str(full.retry_after)}
    )
