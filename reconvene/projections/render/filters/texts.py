"""Filters of text and of paths. None looks at a disk."""

import posixpath
import re
import shlex
import textwrap
import urllib.parse
from collections.abc import Callable
from typing import Any

from reconvene.projections.render.metering import check_size, guard_growth, spend

_COMMENT_STYLES = {
    "plain": ("", "# ", ""),
    "erlang": ("", "% ", ""),
    "c": ("", "// ", ""),
    "cblock": ("/*", " * ", " */"),
    "xml": ("<!--", " - ", "-->"),
}
_SIZES = "BKMGTPEZY"
_URL_PARTS = ("fragment", "hostname", "netloc", "password", "path", "port", "query", "scheme", "username")


def _comment(text: str, style: str = "plain", **given: Any) -> str:
    if style not in _COMMENT_STYLES:
        raise ValueError(f"a comment's style is one of {', '.join(_COMMENT_STYLES)}")
    beginning, decoration, end = _COMMENT_STYLES[style]
    decoration = given.get("decoration", decoration)
    prefix, postfix = (given.get(key, decoration.rstrip()) for key in ("prefix", "postfix"))
    before, after = (int(given.get(key, 1)) for key in ("prefix_count", "postfix_count"))
    lines = text.split("\n")
    spend(abs(before) + abs(after) + len(lines))
    newline = given.get("newline", "\n")
    check_size((abs(before) + abs(after) + len(lines)) * len(prefix + postfix + decoration + newline))
    body = [decoration + line if line else decoration.rstrip() for line in lines[:-1]]
    body.append(decoration + lines[-1])
    opening, closing = given.get("beginning", beginning), given.get("end", end)
    above = ["" if prefix == newline else prefix] * before if prefix else []
    return str(
        newline.join(
            [*[opening] * bool(opening), *above, *body, *[postfix] * after, *[closing] * bool(closing)]
        )
    )


def _wordwrap(
    text: str,
    width: int = 79,
    break_long_words: bool = True,
    wrapstring: str | None = None,
    break_on_hyphens: bool = True,
) -> str:
    spend(
        len(text) + len(text) ** 2 // max(1, width) // 4096
    )  # the rest of a long word is copied for each line
    wrapper = textwrap.TextWrapper(width, expand_tabs=False, replace_whitespace=False)
    wrapper.break_long_words, wrapper.break_on_hyphens = break_long_words, break_on_hyphens
    lines = [part for line in text.splitlines() for part in wrapper.wrap(line) or [""]]
    check_size(len(lines) * len(wrapstring or ""))
    return ("\n" if wrapstring is None else wrapstring).join(lines)


def _split(text: str, sep: str | None = None, maxsplit: int = -1) -> list[str]:
    guard_growth("split", [text])
    return text.split(sep, maxsplit)


def _urlsplit(url: str, query: str = "") -> Any:
    parts = {name: getattr(urllib.parse.urlsplit(url), name) for name in _URL_PARTS}
    if query and query not in parts:
        raise ValueError(f"the parts of a URL are {', '.join(parts)}")
    return parts[query] if query else parts


def _human_to_bytes(size: Any, default_unit: str = "B") -> int:
    if not (match := re.fullmatch(rf"(\d+(?:\.\d+)?) *(?:([{_SIZES}])B?)?", str(size).strip().upper())):
        raise ValueError(f"{size!r:.60} is not a size such as 10 MB")
    return round(float(match[1]) * (1 << 10 * _SIZES.index(match[2] or default_unit[0].upper())))


def _human_readable(size: Any, *, unit: str | None = None) -> str:
    power = _SIZES.index(unit[0].upper()) if unit else min(8, max(0, int(size).bit_length() - 1) // 10)
    return f"{float(size) / 1024**power:.2f} {_SIZES[power]}{'B' if power else 'ytes'}"


FILTERS: dict[str, Callable[..., Any]] = {
    "comment": _comment,
    "wordwrap": _wordwrap,
    "split": _split,
    "quote": lambda value: shlex.quote("" if value is None else str(value)),
    "basename": posixpath.basename,
    "dirname": posixpath.dirname,
    "splitext": posixpath.splitext,
    "normpath": posixpath.normpath,
    "path_join": lambda parts: parts if isinstance(parts, str) else posixpath.join(*parts),
    "urlsplit": _urlsplit,
    "urldecode": urllib.parse.unquote_plus,
    "human_to_bytes": _human_to_bytes,
    "human_readable": _human_readable,
}
