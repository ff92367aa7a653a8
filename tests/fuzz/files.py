"""The readers of what people write. Each runs in a folder of its own, which holds the examples' files."""

import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

import yaml

import reconvene
from reconvene.adapters.stack_content import with_content_attached
from reconvene.domain.errors import InputError
from reconvene.domain.events import decode_event, encode_event
from reconvene.projections.selectors import select
from reconvene.projections.views.why import explanations
from reconvene.reconciler.commands.apply import preview
from tests.fuzz.mutations import Documents, spoil_bytes, spoil_words
from tests.support.tabletop import Tabletop, web

ROOT = Path(__file__).parents[2]
_NOW = 1_800_000_000.0


def in_manual(language):
    pages = "".join(page.read_text() for page in sorted(ROOT.glob("docs/*.md")))
    return re.findall(rf"^```{language}\n(.*?)^```", pages, re.DOTALL | re.MULTILINE)


def in_files(*patterns):
    return [path.read_text() for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def _mappings(texts):
    for text in texts:
        with suppress(yaml.YAMLError):
            if isinstance(document := yaml.load(text, yaml.CSafeLoader), dict):
                yield document


def _dump(document, flow=False):
    try:
        return yaml.dump(document, Dumper=yaml.CSafeDumper, sort_keys=False, default_flow_style=flow).encode()
    except UnicodeEncodeError:  # half a surrogate pair, which only an escape can write
        return yaml.safe_dump(document, sort_keys=False).encode()


def _whole_stack(part):
    """The manual often shows steps alone."""
    groups = sorted({*re.findall(r"group: ([\w-]+)", _dump(part).decode())} - {"all"})
    nodes = {f"n{n}": {"groups": [*groups], "vars": {"zone": f"z{n % 2}"}} for n in range(3)}
    whole = {"stack": "s", "nodes": nodes, "vars": {"v": 1, "version": "1.0"}} | part
    return {key: value for key, value in whole.items() if key != "inventory"}


def use(path, **options):
    """What is accepted must get through validation, `plan`, an apply, `status` and `why`."""
    try:
        reconvene.validate(stack := reconvene.load(path, **options))
    except InputError as error:
        assert error.cause and str(error).encode(errors="backslashreplace")
        return False
    fleet, stack = Tabletop(), with_content_attached(stack)
    json.dumps(preview(fleet.state, stack, time=_NOW).to_dict(), allow_nan=False)
    fleet.apply(stack)
    json.dumps(fleet.status(stack.name).to_dict(), allow_nan=False)
    explanations(fleet.state, fleet.surveyed, stack.name, None, None)
    for event in fleet.log:
        assert decode_event(encode_event(event)).summary()
    return True


class YamlReader:
    def __init__(self, documents, texts=()):
        self.examples = [*map(_dump, documents), *(text.encode() for text in texts)]
        self._documents = Documents(documents)

    def make(self, random):
        if random.random() < 0.7:
            return _dump(self._documents.spoil(random), random.choice([False, None]))
        return random.choice([spoil_bytes, spoil_words])(random, random.choice(self.examples), self.examples)


class Stacks(YamlReader):
    def __init__(self):
        for example in sorted(ROOT.glob("examples/*/")):
            shutil.copytree(example, ".", dirs_exist_ok=True)
        texts = in_files(
            "examples/*/stack.yaml", "tests/replay/stacks/*.yaml", "tests/fixtures/*/logs/*.yaml"
        )
        parts = [
            each for each in _mappings(texts + in_manual("yaml")) if "steps" in each and "params" not in each
        ]
        for name in re.findall(r"(?:source|template): ([\w./-]+)\n", b"".join(map(_dump, parts)).decode()):
            if not (name.startswith(("/", "..")) or (path := Path(name)).exists()):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text("port = 80\n")
        super().__init__([*map(_whole_stack, parts)], texts)

    def read(self, data):
        Path("stack.yaml").write_bytes(data)
        return use("stack.yaml")


class Recipes(YamlReader):
    def __init__(self):
        texts = in_files("reconvene/recipes/*.yaml") + in_manual("yaml")
        super().__init__([each for each in _mappings(texts) if "params" in each])

    def read(self, data):
        Path("recipe.yaml").write_bytes(data)
        required = re.search(rb"^params:\n((?: .*\n)*)", data, re.MULTILINE)
        names = re.findall(rb"^  (\w+): null$", required[1], re.MULTILINE) if required else []
        step = {"group": "web", "use": "./recipe.yaml", "with": {name.decode(): "x" for name in names}}
        Path("stack.yaml").write_text(web(2, f"used: {json.dumps(step)}"))
        return use("stack.yaml")


def _use_inventory(name, data):
    Path(name).write_bytes(data)
    Path("stack.yaml").write_text(
        "{stack: s, steps: {one: {group: all, env: {N: '${{ node.name }}'}, run: x}}}"
    )
    return use("stack.yaml", inventory=name)


class IniInventories:
    def __init__(self):
        self.examples = [text.encode() for text in in_manual("ini") + in_files("tests/fuzz/corpus/*.ini")]

    def make(self, random):
        return random.choice([spoil_bytes, spoil_words])(random, random.choice(self.examples), self.examples)

    def read(self, data):
        return _use_inventory("hosts.ini", data)


class YamlInventories(YamlReader):
    def __init__(self):
        texts = in_files("tests/fuzz/corpus/*.yaml", "tests/fuzz/corpus/*.json")
        super().__init__([*_mappings(texts)], texts)

    def read(self, data):
        return _use_inventory("hosts.yaml", data)


class Selectors:
    examples = (
        b"n1 web all n* n[1-3],!n2 group:web group:w?b zone=z1,!n1 !zone=z2 port=80 up=true n[!1],odd".split()
    )

    def __init__(self):
        self._fleet = Tabletop()
        odd = f"odd: {{vars: {{port: 80, up: true, load: 0.5, list: [1]}}}}, {'a' * 200}: {{}}, n1:"
        self._fleet.apply(web(4, "one: {group: web, run: x}").replace("n1:", odd))

    def make(self, random):
        data = b",".join(random.choices(self.examples, k=random.randint(1, 3)))
        return random.choice([spoil_bytes, spoil_words])(random, data, self.examples)

    def read(self, data):
        try:
            names = select(self._fleet.state, data.decode(errors="surrogateescape"))
        except InputError:
            return False
        assert names and set(names) <= set(self._fleet.state.nodes)
        return True
