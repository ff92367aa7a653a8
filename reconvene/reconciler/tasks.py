"""How errors leave tasks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


@asynccontextmanager
async def plain_errors() -> AsyncIterator[None]:
    """Let an error leave a task group as itself, so that callers can catch it by its class."""
    try:
        yield
    except ExceptionGroup as group:
        error: Exception = group
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        raise error from error.__cause__


def is_failure(error: BaseException) -> bool:
    """Whether what a user's code raised is its own failure, as `sys.exit` or awaiting a cancelled task is."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_failure, error.exceptions))
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        return not (task and task.cancelling())
    return not isinstance(error, KeyboardInterrupt | GeneratorExit)
