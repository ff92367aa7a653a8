"""Calls the Python functions that are registered on the agent."""

from collections.abc import Mapping
from copy import deepcopy

from reconvene.domain.errors import ActionError, unknown
from reconvene.domain.work import SECRET_MARK, Made
from reconvene.reconciler.agent.context import AgentContext, Answer, Invocation, Previous
from reconvene.reconciler.agent.transcript import WITHHELD
from reconvene.reconciler.tasks import is_failure


def previous_of(
    agent: AgentContext, made: Made | None, secrets: Mapping[str, str], handler: str, nth: int = 0
) -> Previous | None:
    """The arguments are those of the `nth` call of this handler, or else of the step's last call."""
    if made is None:
        return None
    calls = [call for call in made.calls if call.handler == handler][nth:] or made.calls[-1:]
    outputs = {
        name: agent.fill(text, secrets)
        for name, text in made.outputs.items()
        if SECRET_MARK not in text or text.strip(SECRET_MARK) in secrets
    }
    return Previous(deepcopy(calls[0].arguments) if calls else {}, outputs)


async def invoke(agent: AgentContext, name: str, call: Invocation, withholds: bool = False) -> Answer:
    """Raises `ActionError` if the handler is unknown, or raises."""
    if name not in agent.handlers:
        raise ActionError(unknown("handler", name, agent.handlers).cause)
    handler, arguments = agent.handlers[name], deepcopy(call.arguments)
    if "call" not in arguments and agent.takes_call(name):
        arguments["call"] = call
    try:
        return await handler(**arguments)
    except BaseException as error:
        if not is_failure(error):
            raise
        said = f"[{WITHHELD}]" if withholds else error
        raise ActionError(f"handler {name} raised {type(error).__name__}: {said}") from error
