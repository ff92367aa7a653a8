"""Parses YAML and JSON into a tree, and explains the usual slips."""

import re

import msgspec
import yaml

from reconvene.adapters.documents.text import located
from reconvene.adapters.documents.tree import KEY_CHARS, LONG_KEY, TOO_DEEP, Builder, Item
from reconvene.domain.errors import InputError

_STANDARD = "tag:yaml.org,2002:"
_TEXT_TAGS = {_STANDARD + "str", "!unsafe"}
_PLAIN_TAGS = {_STANDARD + name for name in ("int", "bool", "float", "null", "timestamp", "map", "seq")}
_JSON_TOKEN = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[\n{}\[\]]|[^\s,:{}\[\]"]+')

_NO_COMMENTS = "a comment begins with #, and JSON has none"
# The first pattern that matches the line of a syntax error gives its hint.
_HINTS = (
    (r"^ *\t", "indent with spaces, not tabs"),
    (r"^\s*```", "take out the Markdown fence"),
    (r"^(<{7}|={7}|>{7})", "this is a merge conflict marker"),
    (r"^ *[\xa0\u2000-\u200b\u3000]|:\xa0", "this line has a no-break space where a plain one belongs"),
    (
        r"""(^|[:\-] +)[\[{](.*[\[{,:])?[^"'\[{,:]*\$\{""",
        'inside [...] or {...}, put quotes around a value that holds an expression: "${{ ... }}"',
    ),
    (r"(^|[,{\[])\s*/[/*]", _NO_COMMENTS),
    (r'"[^"]*\\[^"\\/nrt]', "a backslash is special between double quotes: use single quotes or a | block"),
    (r""": +[^\s"'\[{].*:( |$)""", "put quotes around text that holds ': ', or write it as a | block"),
    (
        r"""[:\-] +([@`%*&!]|["'\[{].*["'\]}] *[^\s,#\]}])""",
        "quote the whole value, or write it as a | block",
    ),
    (r"^\s*[\w-]+(:\S|\s*=)", "write a key as 'name: value', with a space after the colon"),
)


def parse(text: str, file: str) -> Item:
    builder = Builder()
    with located(file=file):
        (_parse_json if _is_json(text) else _parse_yaml)(text, builder)
        return builder.root()


def _is_json(text: str) -> bool:
    """JSON is nearly YAML, but a YAML parser refuses some of its tabs, escapes and line breaks."""
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _parse_json(text: str, builder: Builder) -> None:
    """Split JSON that is known to be valid, to learn the lines and the numbers as they were typed."""
    line = 1
    for match in _JSON_TOKEN.finditer(text):
        token = match[0]
        if token[0] == '"':
            try:
                builder.scalar(line, msgspec.json.decode(token), False)
            except msgspec.DecodeError as error:
                raise InputError(str(error), line=line) from None
        elif token == "\n":
            line += 1
        elif token in "{[":
            builder.open(line, token == "{")
        elif token in "}]":
            builder.close()
        else:
            builder.scalar(line, "" if token == "null" else token, True)


def _parse_yaml(text: str, builder: Builder) -> None:
    # Events, because the library's own tree builder recurses in C with no limit on depth.
    loader = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
    try:
        for event in yaml.parse(text, loader):
            if isinstance(event, yaml.ScalarEvent):
                line = _line(event)
                plain = not event.style if event.tag is None else _is_plain(event.tag, line)
                builder.scalar(line, event.value, plain, event.anchor)
            elif isinstance(event, yaml.CollectionEndEvent):
                builder.close()
            elif isinstance(event, yaml.CollectionStartEvent):
                if event.tag is not None:
                    _is_plain(event.tag, _line(event))
                builder.open(_line(event), isinstance(event, yaml.MappingStartEvent), event.anchor)
            elif isinstance(event, yaml.AliasEvent):
                builder.alias(_line(event), str(event.anchor))
    except yaml.MarkedYAMLError as error:
        raise _explain(error, text) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        raise InputError(f"the control character U+{error.character:04X} is not allowed", line=line) from None


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


def _is_plain(tag: str, line: int) -> bool:
    """Unknown tags are refused: dropping one would turn `run: ! test -f x` into its opposite."""
    if tag in _PLAIN_TAGS or tag in _TEXT_TAGS:
        return tag in _PLAIN_TAGS
    if tag.startswith("!vault"):
        raise vault_error(line)
    shown = tag.replace(_STANDARD, "!!")
    raise InputError(f"the YAML tag {shown} is not supported; quote text that begins with !", line=line)


def vault_error(line: int, file: str | None = None) -> InputError:
    return InputError(
        "Ansible Vault data cannot be read; take it out, and store it with `reconvene secret set`",
        file=file,
        line=line,
    )


def _explain(error: yaml.MarkedYAMLError, text: str) -> InputError:
    lines = text.removesuffix("\n").split("\n")
    marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
    numbers = [min(mark.line + 1, len(lines)) for mark in marks] or [1]
    if "nesting depth" in str(error.problem):  # libyaml reads ahead, and may meet its own limit first
        return InputError(TOO_DEEP, line=numbers[0])
    for mark, number in zip(marks, numbers, strict=False):
        # YAML looks only so far for a key's colon, and then stumbles at the key or at the colon.
        line = lines[number - 1]
        before, after = line[: mark.column], line[mark.column :]
        key = re.split(r"[{,]", before)[-1] if after.startswith(":") else after.partition(":")[0]
        if (
            ":" in after
            and ": " not in key
            and len(key.lstrip(" -")) > KEY_CHARS
            and (after[0] == ":" or not before.strip(" -"))
        ):
            return InputError(f"{LONG_KEY}, counting any quotes", line=number)
    cause = f"not valid YAML: {error.problem}"
    if text.startswith(("//", "/*")):
        return InputError(f"{cause}; {_NO_COMMENTS}", line=1)
    # A slip often makes text that runs on, and so surfaces on the next line.
    for number in (*numbers, max(numbers[0] - 1, 1)):
        for pattern, hint in _HINTS:
            if re.search(pattern, lines[number - 1][:300]):
                return InputError(f"{cause}; {hint}", line=number)
    if error.context and numbers[-1] != numbers[0]:
        cause += f", {error.context} that starts on line {numbers[-1]}"
    return InputError(f"{cause}; check the indentation, quotes and brackets", line=numbers[0])
