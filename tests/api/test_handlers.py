"""What a `call` handler returns or raises concerns its own task alone."""

import asyncio
import sys

import anyio
import pytest

import reconvene
from reconvene.adapters.mqtt.broker import embedded_broker


async def rolled_out(folder, **handlers):
    steps = {
        name: reconvene.Step(group="all", do=(reconvene.Call(name),), repeatable=False, sync=False)
        for name in handlers
    }
    async with reconvene.open(folder / "home", create=True) as fleet, embedded_broker() as broker:
        await fleet.apply(reconvene.Stack("s", steps, {"n": reconvene.Node()}))
        token = await fleet.token("n")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(reconvene.Controller(fleet, broker=broker).run)
            tasks.start_soon(
                reconvene.Agent("n", broker=broker, dir=folder / "n", token=token, handlers=handlers).run
            )
            with anyio.fail_after(60):
                while any(task.state in ("waiting", "running") for task in (await fleet.wait("s")).tasks):
                    await anyio.sleep(0.05)
            tasks.cancel_scope.cancel()
        return {task.step: task for task in (await fleet.wait("s")).tasks}


async def awaits_a_cancelled_task():
    task = asyncio.create_task(anyio.sleep_forever())
    task.cancel()
    await task


async def exits():
    sys.exit(3)


@pytest.mark.parametrize(
    ("fault", "named"), [(awaits_a_cancelled_task, "CancelledError"), (exits, "SystemExit")]
)
async def test_what_is_no_ordinary_exception_fails_only_its_own_task(tmp_path, fault, named):
    began, raised = anyio.Event(), anyio.Event()

    async def sound():
        began.set()
        await raised.wait()
        await anyio.wait_all_tasks_blocked()

    async def faulty():
        await began.wait()
        raised.set()
        await fault()

    tasks = await rolled_out(tmp_path, sound=sound, faulty=faulty)
    assert (tasks["sound"].state, tasks["faulty"].state) == ("done", "failed")
    assert named in tasks["faulty"].reason


async def test_outputs_are_printed_as_expressions_print_values(tmp_path):
    async def give():
        return {"text": "é", "none": None, "flag": True, "number": 1.5, "data": {"x": [1, "é"]}}

    outputs = (await rolled_out(tmp_path, give=give))["give"].outputs
    assert outputs == {"text": "é", "none": "", "flag": "true", "number": "1.5", "data": '{"x": [1, "é"]}'}
