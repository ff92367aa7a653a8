"""What the nodes of an ad-hoc command print, with those that agree under one heading."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from reconvene.cli.display.words import readable
from reconvene.cli.terminal import Line, Styled
from reconvene.domain.limits import OUTPUT_TAIL_BYTES
from reconvene.domain.views import Execution

_STYLES = {"done": "green", "failed": "red"}


class Chorus:
    def __init__(self) -> None:
        self._pending: dict[str, str] = defaultdict(str)
        self._heading: list[str] = []

    def hear(self, node: str, text: str) -> None:
        self._pending[node] += text

    def lines(self, ended: Mapping[str, Execution]) -> Iterator[Line]:
        """What has come since the last call. Half a line waits for its end, or its node's."""
        speakers = defaultdict(list)
        for node, text in sorted(self._pending.items()):
            whole = node in ended or len(text) > OUTPUT_TAIL_BYTES
            if cut := len(text) if whole else text.rfind("\n") + 1:
                speakers[text[:cut]].append(node)
                self._pending[node] = text[cut:]
        for text, nodes in speakers.items():
            if nodes != self._heading:
                self._heading = nodes
                yield [Styled(f"==> {', '.join(nodes)} <==", "bold")]
            yield readable(text).removesuffix("\n")


def outcome_lines(results: Mapping[str, Execution]) -> Iterator[Line]:
    alike = defaultdict(list)
    for node, result in results.items():
        alike[result.state, result.error].append(node)
    for (state, error), nodes in alike.items():
        why = f" ({error})" if error else ""
        yield [Styled(state, _STYLES.get(state, "yellow")), f": {', '.join(nodes)}{why}"]
