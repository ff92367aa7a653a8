"""Filters and tests with regular expressions."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from reconvene.projections.render.filters.backtracking import Search
from reconvene.projections.render.metering import check_size, paid, spend


def _paid_for(
    pattern: str, text: str, ignorecase: bool, multiline: bool, *, anchored: bool = False, every: bool = False
) -> re.Pattern[str]:
    spend(len(pattern))
    try:
        compiled = re.compile(pattern, re.I * bool(ignorecase) | re.M * bool(multiline))
    except re.error as error:
        raise ValueError(f"{pattern!r:.100} is not a regular expression: {error}") from None
    Search(compiled, text).pay(anchored=anchored, every=every)
    return compiled


def _replace(
    value: Any,
    pattern: str = "",
    replacement: str = "",
    ignorecase: bool = False,
    multiline: bool = False,
    count: int = 0,
    mandatory_count: int = 0,
) -> str:
    def expand(match: re.Match[str]) -> str:
        check_size(replacement.count("\\") * len(text))
        return str(paid(match.expand(paid(replacement))))

    compiled = _paid_for(pattern, text := str(value), ignorecase, multiline, every=True)
    try:
        result, made = compiled.subn(expand, text, count)
    except re.error as error:
        raise ValueError(f"{replacement!r:.100} is not a replacement: {error}") from None
    if mandatory_count and made != mandatory_count:
        raise ValueError(f"the pattern matches {made} times, not {mandatory_count}")
    return result


def _search(value: Any, regex: str, *groups: str, ignorecase: bool = False, multiline: bool = False) -> Any:
    if not (match := _paid_for(regex, str(value), ignorecase, multiline).search(str(value))):
        return None
    names = [group.removeprefix("\\").removeprefix("g<").removesuffix(">") for group in groups]
    return [paid(match[int(name) if name.isdecimal() else name]) for name in names] or match[0]


def _findall(value: Any, regex: str, multiline: bool = False, ignorecase: bool = False) -> list[Any]:
    return _paid_for(regex, str(value), ignorecase, multiline, every=True).findall(str(value))


def _matches(
    value: Any,
    pattern: str = "",
    ignorecase: bool = False,
    multiline: bool = False,
    match_type: str = "search",
) -> bool:
    if match_type not in ("search", "match", "fullmatch"):
        raise ValueError("`match_type` is search, match or fullmatch")
    text, anchored = str(value), match_type != "search"
    if match_type == "fullmatch":
        pattern = rf"(?:{pattern})\Z"
    compiled = _paid_for(pattern, text, ignorecase, multiline, anchored=anchored)
    return bool(compiled.match(text) if anchored else compiled.search(text))


FILTERS: dict[str, Callable[..., Any]] = {
    "regex_replace": _replace,
    "regex_search": _search,
    "regex_findall": _findall,
    "regex_escape": lambda value: re.escape(str(value)),
}
TESTS: dict[str, Callable[..., Any]] = {
    "match": partial(_matches, match_type="match"),
    **dict.fromkeys(("search", "regex"), _matches),
}
