"""Text that is written as if it would be filled in, and is delivered as it is."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import islice

from jinja2 import Environment, nodes

from reconvene.domain.spec import Stack
from reconvene.projections.render.templates import BAD_SYNTAX
from reconvene.projections.slips.texts import Slip, Text

MATCHES_PER_TEXT = 2_000
"""Of each pattern. It bounds the time that a large file takes."""

_EXPRESSION = r"\$\{\{.*?(?:\}\}|\Z)"
_RAW = r"\{%-?\s*raw\s*-?%\}.*?(?:\{%-?\s*endraw\s*-?%\}|\Z)"
_BRACES = re.compile(r"\{\{-?([^{}\0]{1,300}?)-?\}\}")
_ONE_BRACE = re.compile(r"\$\{ *((?:node\.)?vars\.(\w+)) *\}")
_STATEMENT = re.compile(r"\{%[-+]?\s*(?:if|for|set)\b[^%]{1,300}%\}")
_BINDING = re.compile(r"\{%-?\s*(?:for|set)\s+([\w, ]{1,200}?)\s*(?:\bin\b|=)")
_OURS = re.compile(
    r"(?<![\w.])(?:(?:vars|secrets|groups|steps|params)[.\[]|node\.(?:name|vars|groups|facts)\b"
    r"|quorum\.(?:state|initial_cluster)\b)"
)
_GO_WORDS = {"end", "else", "break", "continue", "nil", "now"}
_SED = re.compile(r"\bs[/|#,@]\Z")
_FROM_ANSIBLE = {
    "inventory_hostname": "node.name",
    "group_names": "node.groups",
    "ansible_hostname": "node.facts.hostname",
    "ansible_facts": "node.facts",
}
_DOLLAR = re.compile(
    r"(?<![$\\])\$(?:\{(\w+)(?::?[-=?+][^}]{0,200})?\}|([A-Za-z_]\w*)|\([a-z][^()]{0,200}\))"
)
_USUAL = re.compile(r"\w*PATH|HOME|USER|LOGNAME|PWD|SHELL|HOSTNAME|TMPDIR|PORT|(RECONVENE|XDG)_\w+")
_PASSWORD = re.compile(r"(?i)(.*_)?(\w*PASS(WORD|WD|PHRASE)?|PWD?|SECRET|TOKEN|KEY|HASH|SALT)")
_jinja = cache(Environment)


class Literals:
    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._meant = (
            _FROM_ANSIBLE
            | {name: f"node.vars.{name}" for node in stack.nodes.values() for name in node.vars}
            | {name: f"vars.{name}" for name in stack.vars}
        )

    def braces(self, text: Text, file: str) -> Iterator[Slip]:
        """`{{ }}` is also Go's, Mustache's and Grafana's, so it must read as Jinja and name what is ours."""
        if "{" not in text.source or text.role in ("when", "key"):
            return
        literal = _literal(text)
        own = {name for names in _BINDING.findall(text.source) for name in re.findall(r"\w+", names)}
        meant = self._meant | {name: name for name in ("item", *own, *(["loop"] if own else []))}
        any_name = text.role in ("setting", "env", "argument") or file.endswith(".j2")
        for match in islice(_BRACES.finditer(literal), MATCHES_PER_TEXT):
            inner = match[1].strip()
            names = _names(inner) - _GO_WORDS
            if not names or _SED.search(literal, max(match.start() - 2, 0), match.start()):
                continue
            if _OURS.search(inner) or names & meant.keys() or (any_name and match[1][0] == " "):
                yield _slip("braces", literal, match, _advice(text, _qualified(inner, names, meant)))
        for match in islice(_ONE_BRACE.finditer(literal), MATCHES_PER_TEXT):
            if match[2] in self._meant:
                yield _slip("braces", literal, match, _advice(text, match[1]))
        for match in islice(_STATEMENT.finditer(literal), MATCHES_PER_TEXT):
            if text.role not in ("script", "code"):
                advice = "statements work only in a file's content; here, write ${{ A if TEST else B }} or use `| join`"
                yield _slip("statement", literal, match, advice)
            elif _OURS.search(match[0]):
                yield _slip(
                    "statement", literal, match, 'put the value in `env`, and test "$NAME" in the shell'
                )

    def dollars(self, text: Text) -> Iterator[Slip]:
        """Passwords, hashes and patterns hold dollars too, so a name must be known, or stand as a word in capitals."""
        if "$" not in text.source or text.role not in ("env", "argument", "setting"):
            return
        step = self._stack.steps.get(str(text.where[1]))
        literal, key = _literal(text), str(text.where[-1])
        for match in islice(_DOLLAR.finditer(literal), MATCHES_PER_TEXT):
            name = match[1] or match[2] or ""
            before, after = literal[: match.start()][-1:], literal[match.end() : match.end() + 1]
            is_known = (
                _USUAL.fullmatch(name) or name == key or name in self._meant or (step and name in step.env)
            )
            is_word = before in " :=/,@\"'\0" and after in " :/,.-@\"'\0\n"
            is_likely = is_word and (not match[2] or (len(name) > 2 and name.isupper()))
            if (is_known and (match[1] or not before.isalnum())) or (
                is_likely and not _PASSWORD.fullmatch(key)
            ):
                yield _slip("dollar", literal, match, f"no shell reads this; {self._way(text, name)}")

    def _way(self, text: Text, name: str) -> str:
        if name in self._meant or text.role == "setting":
            return f"write the value out, or use ${{{{ {self._meant.get(name, 'vars.NAME')} }}}}"
        if text.role == "argument":
            return "write `command` as one text, not a list, and a shell runs it"
        return f'write the value out, or set it in the script: export {text.where[-1]}="..."'


def _literal(text: Text) -> str:
    """The text with a NUL for each character that the renderer takes as its own. Lines stay as they are."""
    pattern = rf"{_RAW}|\{{%.*?(?:%\}}|\Z)|{_EXPRESSION}" if text.role == "content" else _EXPRESSION
    return re.sub(
        pattern,
        lambda match: "\n".join("\0" * len(line) for line in match[0].split("\n")),
        text.source,
        flags=re.S,
    )


@lru_cache(maxsize=1024)
def _names(expression: str) -> frozenset[str]:
    """Empty for what is not Jinja."""
    try:
        tree = _jinja().parse(f"{{{{ {expression} }}}}")
    except BAD_SYNTAX:
        return frozenset()
    return frozenset(name.name for name in tree.find_all(nodes.Name))


def _qualified(expression: str, names: frozenset[str], meant: dict[str, str]) -> str:
    def qualify(match: re.Match[str]) -> str:
        if match[0] not in names or _OURS.match(expression, match.start()):
            return match[0]
        return meant.get(match[0], f"vars.{match[0]}")

    return re.sub(r"""'[^']*'|"[^"]*"|(?<![\w.])\w+""", qualify, expression)


def _advice(text: Text, expression: str) -> str:
    written = f"${{{{ {expression} }}}}"
    if text.role == "script":
        return f'scripts are never templated: give the step `env: {{NAME: "{written}"}}`, and use "$NAME"'
    is_ansible = text.role == "content" and "${{" not in text.source
    return f"write {written}" + (", or give an Ansible template `syntax: ansible`" if is_ansible else "")


def _slip(kind: str, literal: str, match: re.Match[str], advice: str) -> Slip:
    shown = " ".join(match[0].replace("\0", " ").split())
    return Slip(kind, literal.count("\n", 0, match.start()), f"`{shown}` is delivered as it is; {advice}")
