"""Ways to spoil an input: its bytes, the document that they hold, or a value of a known type."""

import copy
import re
from base64 import b64encode
from collections import defaultdict

from msgspec import inspect

MARKS = [
    *(bytes([each]) for each in b"\0\t\n\r \"#$%&'()*,-./:;=?@[\\]`{|}~!<>\x7f\x80\xff"),
    *b"--- ... << &a *a !!binary !!set ${{ }} {{ {% %} \\u0000 \\ud800 \\U99999999".split(),
    *b"0x 1e999 [1:9] [a:z] :vars :children".split(),
    *(each.encode() for each in "\ufeff\u2028\x85²٣é\U0001f600"),
]
NUMBERS = [0, 1, 2, 3, -1, 255, 65536, 2**31, 2**53, 2**63, 2**64, -(2**63) - 1, 10**30, 10**400]
FLOATS = [0.0, -0.0, 0.5, -1.5, 1e-320, 1e-9, 1e12, 1e18, 1e308, -1e308]
TEXTS = [
    *("", " ", "\0", "\n", "a\nb", "\x1b[2J", "é", "²", "٣", "\u2028", "a" * 201, "a" * 5000, "9" * 5000),
    *[
        "all",
        ".",
        "..",
        "/",
        "a/b",
        "a/../b",
        "~",
        "*",
        "[",
        "!",
        "=",
        "a=b",
        "a,b",
        ":",
        "a:b",
        "%s",
        "{0}",
        "0%",
        "50%",
        "1e9%",
        "nan",
        "inf",
        "-1",
        "0",
        "1e999",
        "0s",
        "1e308h",
        "99999999999d",
    ],
    *(
        "exec:x",
        "quorum:x",
        "a:around:b",
        "sha256:" + "0" * 64,
        "0" * 64,
        "http://[",
        "a:99999",
        "* * 31 2 *",
    ),
]
ODD = [
    None,
    True,
    False,
    [],
    {},
    [[]],
    [None],
    {"": None},
    {1: 2},
    float("nan"),
    float("inf"),
    "\ud800",
    b"\xff",
]
_OPERANDS = [
    "vars",
    "vars.v",
    "node",
    "node.name",
    "node.vars",
    "groups",
    "groups.all",
    "steps",
    "item",
    "params",
    "facts",
    "secrets.a",
    "nothing",
]
_OPERANDS += [
    "0",
    "-1",
    "1.5",
    "1e308",
    "10**9",
    "'a'",
    "''",
    "'%s'",
    "[]",
    "[1,'a']",
    "{}",
    "{1:2}",
    "none",
    "true",
]
_FILTERS = [
    "int",
    "float",
    "round",
    "string",
    "list",
    "length",
    "first",
    "last",
    "sort",
    "unique",
    "join",
    "sum",
    "min",
    "max",
    "map",
    "select",
    "reject",
    "batch",
    "slice",
    "center",
    "indent",
    "format",
    "replace",
    "default",
    "tojson",
    "to_json",
    "to_yaml",
    "from_json",
    "from_yaml",
    "b64decode",
    "b64encode",
    "regex_replace",
    "regex_search",
    "combine",
    "dict2items",
    "items2dict",
    "flatten",
    "zip",
    "product",
    "hash",
    "quote",
    "dictsort",
    "groupby",
    "wordwrap",
    "truncate",
    "items",
    "bool",
]


def spoil_bytes(random, data, others):
    for _ in range(random.choice([1, 1, 1, 2, 3, 8])):
        start = random.randint(0, len(data))
        end = start + random.choice([0, 1, 1, 2, 4, 16, 64])
        other, mark = random.choice(others), random.choice(MARKS)
        at = random.randint(0, len(other))
        choices = [b"", mark, mark, mark, random.randbytes(1), other[at : at + 40], data[start:end] * 2]
        choices += [b"%d" % random.choice(NUMBERS), (data[start:end] or mark) * random.choice([60, 3000])]
        data = data[:start] if random.random() < 0.03 else data[:start] + random.choice(choices) + data[end:]
    return data


def spoil_words(random, data, others):
    """For formats of lines and words: puts a word, a mark or a line in another's place."""
    pattern = random.choice([rb"(\w+)", rb"(\w+)", rb"([^\s,=]+)", rb"(.+\n)"])
    parts = re.split(pattern, data)
    for _ in range(random.randint(1, 3)):
        theirs = re.findall(pattern, random.choice(others)) or [b""]
        hostile = [random.choice(TEXTS).encode(), b"%d" % random.choice(NUMBERS), random.choice(MARKS)]
        parts[_word(random, parts)] = random.choice([*random.choices(theirs, k=3), *hostile])
    return b"".join(parts)


def _word(random, parts):
    return random.randrange(1, len(parts), 2) if len(parts) > 1 else 0


def expression(random, depth=3):
    if not depth or random.random() < 0.25:
        return random.choice(_OPERANDS)
    one, other, name = expression(random, depth - 1), expression(random, depth - 1), random.choice(_FILTERS)
    operator = random.choice(["+", "-", "*", "/", "//", "%", "**", "~", "<", "in", "and", "or"])
    forms = [
        f"{one} | {name}",
        f"{one} | {name}({other})",
        f"({one} {operator} {other})",
        f"({one})[{other}]",
    ]
    return random.choice([*forms, f"[{one}, {other}]", f"{{{one}: {other} }}", f"range({one})"])


def places(value):
    """Each container within it, with each of its indexes."""
    if isinstance(value, dict | list):
        for index in value if isinstance(value, dict) else range(len(value)):
            yield value, index
            yield from places(value[index])


class Documents:
    """Spoils documents, mostly with parts that others have in a like place, so that many stay valid."""

    def __init__(self, documents):
        self._documents, self._values, self._beside = documents, defaultdict(list), defaultdict(list)
        for container, index in (place for each in documents for place in places(each)):
            self._values[index].append(container[index])
            for key in container if isinstance(container, dict) else ():
                self._beside[key].append((index, container[index]))

    def spoil(self, random):
        document = copy.deepcopy(random.choice(self._documents))
        for _ in range(random.choice([1, 1, 1, 2, 3])):
            if found := list(places(document)):
                self._change(random, *random.choice(found))
        return document

    def _change(self, random, container, index):
        old, way = container[index], random.randrange(10)
        if way == 0:
            del container[index]
        elif way == 1 and isinstance(container, list):
            container += [copy.deepcopy(old)] * random.choice([1, 1, 70])
        elif way == 1:
            container[random.choice([*TEXTS, "copy", "copy-2"])] = copy.deepcopy(old)
        elif way in (2, 3, 4) and self._beside.get(index):
            key, value = random.choice(self._beside[index])
            container[key] = copy.deepcopy(value)
        elif way == 5:
            container[index] = copy.deepcopy(random.choice(self._values.get(index) or ODD))
        elif way == 6:
            container[index] = copy.deepcopy(random.choice([*ODD, [old], {"a": old}, _nested(old, 48)]))
        elif way == 7 or (way == 8 and isinstance(old, str)):
            container[index] = "${{ " + expression(random) + " }}"
        else:
            container[index] = random.choice(TEXTS if isinstance(old, str) else NUMBERS + FLOATS)


def _nested(value, levels):
    return [_nested(value, levels - 1)] if levels else value


def vary(random, value, kind, words):
    """JSON of the msgspec type `kind`, like `value` but for one part. `words` are texts that mean something."""
    if isinstance(kind, inspect.UnionType):
        for each in kind.types:
            if isinstance(each, inspect.StructType):
                if isinstance(value, dict) and value.get(each.tag_field) == each.tag:
                    return vary(random, value, each, words)
            elif isinstance(value, list) and hasattr(each, "item_type"):
                return vary(random, value, each, words)
    elif isinstance(kind, inspect.StructType) and kind.fields and value:
        fields = (
            dict(enumerate(kind.fields))
            if kind.array_like
            else {each.encode_name: each for each in kind.fields}
        )
        present = [key for key in fields if (key < len(value) if kind.array_like else key in value)]
        deep = [key for key in present if isinstance(value[key], list | dict)]
        key = random.choice(
            random.choice([deep, deep, present, []]) or (present if kind.array_like else [*fields])
        )
        value = copy.copy(value)
        value[key] = vary(random, value[key] if key in present else None, fields[key].type, words)
        return value
    elif hasattr(kind, "item_type") and value and random.random() < 0.85:
        at = random.randrange(len(value))
        return [
            *value[: at + (random.random() < 0.2)],
            vary(random, value[at], kind.item_type, words),
            *value[at + 1 :],
        ]
    return invent(random, kind, words)


def invent(random, kind, words, depth=5):
    def some(kind):
        return invent(random, kind, words, depth - 1)

    count = random.choice([0, 1, 1, 2, 3]) if depth > 0 else 0
    match kind:
        case inspect.UnionType():
            return some(random.choice(kind.types))
        case inspect.StructType(array_like=True):
            return [some(each.type) for each in kind.fields]
        case inspect.StructType():
            chosen = [each for each in kind.fields if each.required or random.random() < 0.25]
            tag = {kind.tag_field: kind.tag} if kind.tag else {}
            return tag | {each.encode_name: some(each.type) for each in chosen}
        case inspect.CollectionType():
            return [some(kind.item_type) for _ in range(count)]
        case inspect.TupleType():
            return [some(each) for each in kind.item_types]
        case inspect.DictType():
            return {str(some(kind.key_type)): some(kind.value_type) for _ in range(count)}
        case inspect.LiteralType():
            return random.choice(kind.values)
        case inspect.StrType():
            return random.choice(random.choice([TEXTS, words]))
        case inspect.BytesType():
            return b64encode(random.randbytes(random.choice([0, 1, 64]))).decode()
        case inspect.IntType():
            return random.choice(NUMBERS)
        case inspect.FloatType():
            return random.choice(FLOATS)
        case inspect.BoolType():
            return random.random() < 0.5
        case inspect.NoneType():
            return None
    return random.choice([*TEXTS, *NUMBERS, _nested(0, 300), None, {}])
