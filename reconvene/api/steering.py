"""The methods of `Fleet` that steer a stack, a step or a task without changing what is wanted."""

from collections.abc import Collection, Mapping, Sequence

from reconvene.adapters.cipher import AeadCipher
from reconvene.adapters.sources import SystemSources
from reconvene.api.writer import Writer, writes
from reconvene.domain import events as e
from reconvene.domain import views, wire
from reconvene.domain.errors import RejectedError
from reconvene.domain.work import make_signal
from reconvene.projections.state import State
from reconvene.reconciler.commands import steer
from reconvene.reconciler.reports import judge_signal, sealed_signal
from reconvene.reconciler.sealing import Sealer


class Steering(Writer):
    @writes
    async def cancel(
        self, stack: str, *, force: bool = False, request_id: str | None = None, actor: str | None = None
    ) -> tuple[views.OpenAttempt, ...]:
        """Stop the update and roll nothing back. Returns the attempts whose end is not confirmed yet."""

        def still_open(state: State, events: Sequence[e.Event]) -> tuple[views.OpenAttempt, ...]:
            return tuple(
                views.OpenAttempt(
                    each.issued.step, each.issued.node, each.issued.attempt, each.halt == "stop"
                )
                for each in state.open_attempts()
                if each.issued.stack == stack
            )

        return await self._answered(
            lambda state: steer.cancel(state, stack, force=force),
            still_open,
            tuple[views.OpenAttempt, ...],
            needs="attempts",
        )

    @writes
    async def pause(self, stack: str, *, request_id: str | None = None, actor: str | None = None) -> None:
        """Start nothing more, and let running attempts finish."""
        await self._command(lambda state: steer.pause(state, stack), needs="stacks")

    @writes
    async def resume(self, stack: str, *, request_id: str | None = None, actor: str | None = None) -> None:
        """Go on after `pause` or `cancel`."""
        await self._command(lambda state: steer.resume(state, stack), needs="stacks")

    @writes
    async def retry(self, stack: str, *, request_id: str | None = None, actor: str | None = None) -> None:
        """Try again whatever has failed."""
        await self._command(lambda state: steer.retry(state, stack), needs="stacks")

    @writes
    async def approve(
        self, stack: str, step: str, *, request_id: str | None = None, actor: str | None = None
    ) -> None:
        await self._command(lambda state: steer.approve(state, stack, step), needs="stacks")

    @writes
    async def rerun(
        self,
        stack: str,
        step: str,
        node: str | None = None,
        *,
        request_id: str | None = None,
        actor: str | None = None,
    ) -> None:
        """Run a step again though nothing has changed, under its rollout limits."""
        await self._command(lambda state: steer.rerun(state, stack, step, node))

    @writes
    async def resolve(
        self,
        stack: str,
        step: str,
        node: str,
        *,
        done: bool,
        outputs: Mapping[str, str] | None = None,
        request_id: str | None = None,
        actor: str | None = None,
    ) -> None:
        """Say that a held or failed task, or one on a silent node, is `done`, or else is to run again."""
        await self._command(
            lambda state: steer.resolve(
                state, stack, step, node, done=done, outputs=outputs, cache=self._cache, seal=self._seal
            ),
            rehearsed=True,
        )

    @writes
    async def signal(
        self,
        attempt: str,
        *,
        fail: bool = False,
        outputs: Mapping[str, str] | None = None,
        request_id: str | None = None,
        actor: str | None = None,
    ) -> None:
        """End an attempt's `wait`. A rejection is recorded, and raised as `RejectedError`."""
        signal = make_signal(SystemSources().new_id(), attempt, fail, outputs)
        for reason in await self._answered(
            lambda state: [judge_signal(state, sealed_signal(state, signal, self._seal), cache=self._cache)],
            lambda state, events: [each.reason for each in events if isinstance(each, e.SignalRejected)],
            list[str],
            rehearsed=True,
        ):
            raise RejectedError(f"the signal was rejected: {reason}")

    def _seal(self, outputs: Mapping[str, str], secret: Collection[str]) -> dict[str, str]:
        return Sealer(AeadCipher(), wire.sealing_key(self._key()), tags=True).seal(outputs, secret)
