"""An Ansible template and those that it loads: compiled once, and rendered with errors that name file and line."""

import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Any

import jinja2

from reconvene.domain.errors import InputError
from reconvene.domain.limits import INCLUDED_TEMPLATES
from reconvene.domain.splices import Piece
from reconvene.domain.work import SECRET_MARK
from reconvene.projections.render.ansible.dialect import SCOPE, SECRET_USE
from reconvene.projections.render.ansible.parsing import Chain, chains, loaded, metered, with_header
from reconvene.projections.render.ansible.scope import OF_THE_NODE, Scope, with_last_newlines
from reconvene.projections.render.metering import check_size, reset_operations
from reconvene.projections.render.sections import CUT, Part, Section, Syntax, parts_of
from reconvene.projections.render.templates import BAD_SYNTAX, FAILURES, failure_message

_FRAME = "template:"
_SYNTAX = Syntax(jinja2.nodes.Name("inventory_hostname", "load"), OF_THE_NODE.__contains__)


@contextmanager
def _located(name: str, lines_above: int) -> Iterator[None]:
    try:
        yield
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"{name}:{error.lineno + lines_above}: {error.message}") from None
    except (*BAD_SYNTAX, AssertionError) as error:
        raise InputError(f"{name}: {failure_message(error)}") from None


def _parsed(
    name: str, source: str, read: Callable[[str, str], str | None]
) -> tuple[jinja2.Environment, str, dict[str | None, tuple[str, jinja2.nodes.Template]]]:
    """The settings, the text below the header, and each text with its tree: the template's own under `None`."""
    above = int(source.startswith("#jinja2:"))
    with _located(name, above):
        environment, body = with_header(source)
    found, queue = {}, list[tuple[str | None, str]]([(None, body)])
    for key, text in queue:
        with _located(key or name, above * (key is None)):
            found[key] = text, (tree := environment.parse(text))
            for statement, choices in loaded(tree):
                for choice in choices:
                    if any(choice == known for known, _ in queue):
                        break
                    if len(queue) > INCLUDED_TEMPLATES:
                        raise ValueError(f"a template may load at most {INCLUDED_TEMPLATES} others")
                    if (other := read(choice, key or "")) is not None:
                        queue.append((choice, other))
                        break
                else:
                    if not getattr(statement, "ignore_missing", False):
                        raise jinja2.TemplateSyntaxError(
                            f"there is no template {choices[0]!r}", statement.lineno
                        )
    return environment, body, found


def includes_of(name: str, source: str, read: Callable[[str, str], str | None]) -> dict[str, str]:
    """What a template loads, directly or not. `read` takes a name and that of the template which has it."""
    return {key: text for key, (text, _) in _parsed(name, source, read)[2].items() if key is not None}


class _Loader(jinja2.BaseLoader):
    def __init__(self) -> None:
        self.templates: dict[str | None, jinja2.Template] = {}

    def load(self, environment: jinja2.Environment, name: str, globals: Any = None) -> jinja2.Template:
        if name not in self.templates:
            raise jinja2.TemplateNotFound(name)
        return self.templates[name]


class Compiled:
    """Raises `InputError`, as `render` does."""

    def __init__(self, name: str, source: str, includes: Mapping[str, str]) -> None:
        environment, self._body, trees = _parsed(name, source, lambda other, _: includes.get(other))
        environment.loader = self._loader = _Loader()
        self._environment = environment
        self._name, self._above = name, int(self._body != source)
        self.chains: set[Chain] = set()
        reset_operations()
        for key, (_, tree) in trees.items():
            with _located(key or name, self._above * (key is None)):
                self.chains.update(chains(tree))
                code = environment.compile(metered(tree, environment), key, _FRAME + (key or ""))
            self._loader.templates[key] = jinja2.Template.from_code(environment, code, {})

    @cached_property
    def parts(self) -> list[Part] | None:
        return parts_of(self._environment.parse(self._body), _SYNTAX)

    def compile(self, section: Section) -> jinja2.Template:
        code = self._environment.compile(metered(section.tree(), self._environment), None, _FRAME)
        return jinja2.Template.from_code(self._environment, code, {})

    def ended(self, pieces: list[Piece]) -> list[Piece]:
        """With as many line breaks at the end as `render` gives."""
        most = len(with_last_newlines("", self._body))
        end = "".join(text[max(start, end - most) : end] for text, start, end in pieces)
        missing = with_last_newlines(end, self._body)[len(end) :]
        return [*pieces, Piece.of(missing)] if missing else pieces

    def render(self, scope: Scope, section: jinja2.Template | None = None) -> str:
        reset_operations()
        parts, size = [], 0
        try:
            for part in (section or self._loader.templates[None]).generate({SCOPE: scope}):
                check_size(size := size + len(part))
                parts.append(part)
            (text := with_last_newlines("".join(parts), "" if section else self._body)).encode()
        except FAILURES as error:
            cause = re.sub(
                "^a value holds a NUL character",
                SECRET_USE if scope.secrets else r"\g<0>",
                failure_message(error),
            )
            raise InputError(f"{self._place(error)}: {cause}") from None
        marked = ("".join(text.split(CUT)[1:]) if section else text).split(SECRET_MARK)
        if len(marked) % 2 == 0 or not scope.secrets >= set(marked[1::2]):
            raise InputError(f"{self._name}: the result holds a NUL character")
        return text

    def _place(self, error: BaseException) -> str:
        place = self._name
        for frame, line in traceback.walk_tb(error.__traceback__):
            if (file := frame.f_code.co_filename).startswith(_FRAME):
                included = file.removeprefix(_FRAME)
                place = f"{included}:{line}" if included else f"{self._name}:{line + self._above}"
        return place


@lru_cache(maxsize=1024)
def compile_file(name: str, source: str, includes: tuple[tuple[str, str], ...]) -> Compiled:
    return Compiled(name, source, dict(includes))
