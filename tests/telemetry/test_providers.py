"""Global providers: absent, or set late."""

import json
import subprocess
import sys

import pytest
from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.trace import NoOpTracerProvider


@pytest.fixture(scope="module")
def late(pytestconfig):
    command = [sys.executable, "-m", "tests.telemetry.late_provider"]
    run = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert not run.stderr
    return json.loads(run.stdout)


def test_without_an_sdk_not_even_a_no_op_span_is_made(late):
    assert late["no-op spans"] == 0


def test_a_provider_that_is_set_late_sees_the_queued_jobs_and_the_new_ones(late):
    assert late["traces"] == [
        ["dispatch work", ["process work"]],
        ["send work", ["dispatch work", "process work"]],
    ]
    assert late["consumed"] == [2]


def test_the_global_provider_has_the_gauges_also_of_a_scheduler_that_names_it(late):
    assert late["gauges"] == ["global", "named"]


async def test_no_op_providers_switch_telemetry_off(observed):
    class Unused(NoOpTracerProvider):
        def get_tracer(self, *args, **kwargs):
            raise AssertionError("a tracer was asked for")

    async with observed(tracer_provider=Unused(), meter_provider=NoOpMeterProvider()) as scheduler:
        job = await scheduler.tasks["work"].submit()
    assert (await job.status()).state == "done"
