"""Seals secret outputs: with a journal's key on a node, a node's key on the wire, and the fleet's in the log."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from reconvene.domain.errors import FormatError
from reconvene.domain.messages import Report
from reconvene.domain.wire import derive
from reconvene.domain.work import SECRET_MARK, Result, Signal, is_sealed, sealed_parts
from reconvene.reconciler.ports import Cipher

Seal = Callable[[Mapping[str, str], Collection[str]], dict[str, str]]
"""Takes outputs, and the names of those that are secret."""


@dataclass(frozen=True, repr=False)
class Sealer:
    cipher: Cipher
    key: bytes
    tags: bool = False
    """Whether to add a keyed digest of each value, by which the planner tells that it has changed."""

    def seal(self, outputs: Mapping[str, str], secret: Collection[str]) -> dict[str, str]:
        return {name: self._seal(text) if name in secret else text for name, text in outputs.items()}

    def open(self, outputs: Mapping[str, str]) -> dict[str, str]:
        """What cannot be opened becomes a lone NUL, which no check of outputs lets through."""
        return {name: self._open(text) if is_sealed(text) else text for name, text in outputs.items()}

    def take(self, outputs: Mapping[str, str], source: "Sealer") -> dict[str, str]:
        """The outputs, with those that `source` has sealed under this key instead."""
        return self.seal(source.open(outputs), [name for name, text in outputs.items() if is_sealed(text)])

    def take_signals(self, signals: tuple[Signal, ...], source: "Sealer") -> tuple[Signal, ...]:
        return tuple(replace(each, outputs=self.take(each.outputs, source)) for each in signals)

    def take_results(self, report: Report, source: "Sealer") -> Report:
        def taken(result: Result) -> Result:
            return replace(result, outputs=self.take(result.outputs, source)) if result.outputs else result

        if not (report.kept or any(each.result and each.result.outputs for each in report.attempts)):
            return report
        return replace(
            report,
            attempts=tuple(
                replace(each, result=each.result and taken(each.result)) for each in report.attempts
            ),
            kept=report.kept and tuple(replace(each, result=taken(each.result)) for each in report.kept),
        )

    def _seal(self, text: str) -> str:
        if SECRET_MARK in text:
            return SECRET_MARK
        tag = f":{derive(derive(self.key, 'outputs'), text).hex()[:32]}" if self.tags else ""
        return f"{SECRET_MARK}{self.cipher.seal(self.key, text)}{tag}"

    def _open(self, text: str) -> str:
        try:
            return self.cipher.unseal(self.key, sealed_parts(text)[0])
        except FormatError:
            return SECRET_MARK
