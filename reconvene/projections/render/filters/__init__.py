"""The filters and tests that Ansible adds to Jinja's. Templates of either syntax have them."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from reconvene.projections.render.filters import conditions, containers, encodings, patterns, texts
from reconvene.projections.render.metering import check_size, data


def _on_data(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function gets copies, and all that goes in and out is paid for."""

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        result = function(*map(data, arguments), **{name: data(each) for name, each in named.items()})
        check_size(len(result) if isinstance(result, str) else 0)
        return data(result)

    return call


FILTERS: dict[str, Callable[..., Any]] = {
    name: _on_data(function)
    for module in (conditions, containers, encodings, patterns, texts)
    for name, function in module.FILTERS.items()
} | conditions.TAKE_UNDEFINED
TESTS = {name: _on_data(test) for name, test in (conditions.TESTS | patterns.TESTS).items()}
