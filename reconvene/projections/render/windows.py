"""Renders a step's window for each node."""

from collections.abc import Mapping
from typing import Any

from reconvene.domain.errors import InputError, Where
from reconvene.domain.spec import Window
from reconvene.projections.render.program import located
from reconvene.projections.render.roster import view
from reconvene.projections.schedules import Schedule, check_zone
from reconvene.projections.state import NodeRecord


class StepWindow:
    """`where` is the window's place in its stack file."""

    def __init__(self, window: Window, variables: Mapping[str, Any], where: Where) -> None:
        self._window, self._vars, self._where = window, variables, (*where, "timezone")
        self._template = located(window.timezone, "text", self._where)
        self._schedules: dict[str, Schedule] = {}

    def on(self, node: NodeRecord) -> Schedule:
        """Raises `InputError`."""
        paths = [path for path in self._template.paths if path[0] == "node"]
        key = repr(
            [node.vars.get(path[2], ...) if path[1:2] == ("vars",) and path[2:] else node for path in paths]
        )
        if key not in self._schedules:
            try:
                zone = self._template.render({"vars": self._vars, "node": view(node)})
                check_zone(zone, ())
            except InputError as error:
                cause = f"on {node.name}: {error.cause}" if paths else error.cause
                raise InputError(cause, where=self._where) from None
            self._schedules[key] = Schedule(self._window.cron, self._window.duration, zone)
        return self._schedules[key]
