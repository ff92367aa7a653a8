"""A user's two stack files, and the edits that people make to them. Nothing here knows how they are rolled out."""

from contextlib import suppress
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from reconvene.domain.spec import (
    Around,
    File,
    Group,
    Node,
    Ready,
    Reboot,
    Reload,
    Rollout,
    Run,
    Service,
    Stack,
    Step,
    Window,
)

MAIN, SIDE = "shop", "side"
FAILS, CRASHES = "-fails", "-crashes"
ONLY_ON = "-on-"
POOL = "{%% for each in groups.%s.available %%}${{ each.name }} {%% endfor %%}"
MOST_STEPS = 6


def services(step):
    return [action for action in step.do if isinstance(action, Service)]


def before(steps, name):
    """Every step that this one is after, however indirectly."""
    return {
        each
        for parent in (*steps[name].after, *steps[name].watch)
        for each in (parent, *before(steps, parent))
    }


class NotApplicableError(Exception):
    """The files have nothing that this edit could be made to."""


class Files:
    """Each edit changes `stacks`, and says in words what it did. `choose` picks one of a list."""

    def __init__(self, choose, theme):
        self._choose, self._numbers = choose, count(1)
        self.group = "web"
        nodes = {f"n{number}": self._node(number) for number in range(1, self.pick([3, 3, 4]) + 1)}
        self.stacks = {
            MAIN: Stack(MAIN, {}, nodes, {"web": Group(settle=0.1), "spare": Group(settle=0.1)}),
            SIDE: Stack(SIDE),
        }
        if self.pick([False, True]):
            self._put(MAIN, "prepare", self._script("prepare"))
        self._put(MAIN, "serve", self._server("app", after=tuple(self.stacks[MAIN].steps)))
        if "prepare" in self._steps(MAIN) and self.pick([False, False, True]):
            self._put(MAIN, "migrate", self._script("migrate", once=True, after=("prepare",)))
            self._change(MAIN, "serve", after=("migrate",))
        extras = [self.add_step, self.add_once_step, self.add_service, self.add_toucher, self.add_pool]
        for _ in range(self.pick([0, 1, 2, 3])):
            try:
                self.pick([*extras, self.set_rollout, self.set_rollout, self.set_policy])()
            except NotApplicableError:
                continue
        for name in theme.first:
            with suppress(NotApplicableError):
                getattr(self, name)()

    def pick(self, options):
        if not (options := list(options)):
            raise NotApplicableError
        return self._choose(options)

    # Parts

    def _name(self, stem):
        return f"{stem.rstrip('0123456789')}{next(self._numbers)}"

    def _node(self, number):
        return Node(groups=(self.group,), vars={"zone": "ab"[number % 2]})

    def _undo(self):
        return self.pick([None, "undo"])

    def _script(self, text, **keys):
        return Step(**{"group": self.group, "do": (Run(text),), "undo": self._undo()} | keys)

    def _server(self, name, **keys):
        ready = self.pick([Ready(run="probe"), Ready(run="probe"), None])
        do = (Service(name, (name,), ready=ready),)
        return Step(group=self.group, do=do, env={"VERSION": "0"}, undo=self._undo(), **keys)

    def _step(self, test=lambda step: True):
        found = [(stack, name) for stack in self.stacks for name in self._steps(stack)]
        stack, name = self.pick(each for each in found if test(self._steps(each[0])[each[1]]))
        return stack, name, self._steps(stack)[name]

    def _steps(self, stack):
        return self.stacks[stack].steps

    def _set(self, stack, **keys):
        self.stacks[stack] = replace(self.stacks[stack], **keys)

    def _put(self, stack, name, step):
        if name not in self._steps(stack) and len(self._steps(stack)) >= MOST_STEPS:
            raise NotApplicableError
        self._set(stack, steps={**self._steps(stack), name: step})

    def _change(self, stack, name, **keys):
        self._put(stack, name, replace(self._steps(stack)[name], **keys))

    def _settings(self, **keys):
        groups = self.stacks[MAIN].groups
        self._set(MAIN, groups={**groups, self.group: replace(groups[self.group], **keys)})

    def _repoint(self, stack, old, new):
        """Have whatever names the step `old` name the steps `new`."""
        for name, step in self._steps(stack).items():
            after, watch = (
                tuple(
                    dict.fromkeys(
                        to for each in names for to in (new if each == old else [each]) if to != name
                    )
                )
                for names in (step.after, step.watch)
            )
            env = {key: text for key, text in step.env.items() if f"steps.{old}." not in text}
            self._change(stack, name, after=after, watch=watch, env=env)
        if stack == MAIN and self.stacks[MAIN].groups[self.group].ready_after == old:
            self._settings(ready_after=next((each for each in new if not self._steps(MAIN)[each].once), None))

    def _drop(self, stack, name, heirs):
        self._repoint(stack, name, heirs)
        self._set(stack, steps={key: step for key, step in self._steps(stack).items() if key != name})

    def _insert(self, stem, step):
        """Put a new step just before, just after or beside another."""
        stack, other, beside = self._step()
        name, where = self._name(stem), self.pick(["before", "before", "after", "beside"])
        self._put(
            stack, name, replace(step, after={"before": beside.after, "after": (other,)}.get(where, ()))
        )
        if where == "before":
            self._change(stack, other, after=(name,))
        return f"{stack}/{name} {where} {other}"

    # Steps

    def add_step(self):
        name = self._name("conf")
        do = self.pick([(Run(name),), (File(name, "1"),)])
        return "add " + self._insert("step", self._script(name, do=do, group=self.pick([self.group, "all"])))

    def add_once_step(self):
        step = self._script(self._name("migrate"), once=True, repeatable=self.pick([True, False]))
        return "add the once step " + self._insert("once", step)

    def add_migration(self):
        stack, name, step = self._step(services)
        install, migrate = self._name("install"), self._name("once")
        self._put(stack, install, self._script(install, undo="undo", after=step.after))
        self._put(stack, migrate, self._script(migrate, once=True, after=(install,)))
        self._change(stack, name, after=(migrate,))
        return f"put {stack}/{install} and the once step {migrate} before {name}"

    def add_reboot(self):
        return "add the reboot " + self._insert("boot", Step(group=self.group, do=(Reboot(),)))

    def add_service(self):
        present = {
            each.name
            for stack in self.stacks
            for step in self._steps(stack).values()
            for each in services(step)
        }
        service = self.pick(name for name in ("app", "api") if name not in present)
        if self.pick([True, True, False]) and self._steps(MAIN):
            return f"add service {service} in " + self._insert("serve", self._server(service))
        self._put(stack := self.pick(self.stacks), name := self._name("serve"), self._server(service))
        return f"add service {service} in {stack}/{name}"

    def add_toucher(self):
        service = self.pick(services(self._step(services)[2])).name
        stack, name = self.pick(self.stacks), self._name("touch")
        self._put(stack, name, self._script(name, touches=(f"service:{service}",), env={"VERSION": "0"}))
        return f"add {stack}/{name}, which touches {service}"

    def add_pool(self):
        self._settings(
            ready_after=self.pick(name for name, step in self._steps(MAIN).items() if services(step))
        )
        self._put(MAIN, "pool", Step(group="all", once=True, do=(File("pool", POOL % self.group),)))
        return "list the available nodes in shop/pool"

    def _rename(self, stack, old):
        new, was = self._name(old), self.pick([(), (), (old,)])
        self._set(stack, steps={**self._steps(stack), new: replace(self._steps(stack)[old], was=was)})
        self._drop(stack, old, [new])
        return f"rename {stack}/{old} to {new}" + ", with was" * bool(was)

    def rename_step(self):
        return self._rename(*self._step(lambda step: not _is_pool(step))[:2])

    def rename_two_steps(self):
        stack, name, _ = self._step(lambda step: services(step) and step.after)
        first = self.pick(each for each in sorted(before(self._steps(stack), name)) if each != "pool")
        return f"{self._rename(stack, first)}; {self._rename(stack, name)}"

    def split_step(self):
        stack, name, step = self._step(services)
        later, moved = self._name("serve"), self.pick(services(step))
        self._put(stack, later, replace(step, do=(moved,), undo=self._undo(), was=(), watch=()))
        self._repoint(stack, name, [later])
        self._change(stack, later, after=(name,))
        self._change(stack, name, do=tuple(each for each in step.do if each != moved) or (Run(name),))
        return f"split {stack}/{name}, so that {moved.name} moves to {later}"

    def merge_steps(self):
        stack, name, step = self._step(lambda step: step.after and _is_plain(step))
        steps = self._steps(stack)
        first = self.pick(each for each in step.after if _is_plain(steps[each]))
        kept, gone = self.pick([(first, name), (name, first)])
        after = tuple(each for each in dict.fromkeys((*steps[first].after, *step.after)) if each != first)
        env = {key: text for key, text in (steps[first].env | step.env).items() if key == "VERSION"}
        self._change(stack, kept, do=(*steps[first].do, *step.do), after=after, env=env, watch=())
        self._drop(stack, gone, [kept])
        return f"merge {stack}/{gone} into {kept}"

    def reorder_steps(self):
        stack, name, step = self._step(lambda step: step.after)
        first = self.pick(step.after)
        earlier = self._steps(stack)[first].after
        self._repoint(stack, name, [first])
        self._change(
            stack, name, after=earlier, watch=(), env={k: v for k, v in step.env.items() if k != "PEERS"}
        )
        self._change(stack, first, after=(name,))
        return f"put {stack}/{name} before {first}"

    def remove_step(self):
        stack, name, step = self._step()
        self._drop(stack, name, step.after)
        return f"remove {stack}/{name}"

    def toggle_undo(self):
        stack, name, step = self._step()
        self._change(stack, name, undo=None if step.undo else "undo")
        return f"{'remove' if step.undo else 'add'} the undo of {stack}/{name}"

    def watch_step(self):
        stack, name, step = self._step(lambda step: step.after)
        self._change(stack, name, watch=(source := self.pick(step.after),))
        return f"have {stack}/{name} watch {source}"

    def read_by_node(self):
        stack, name, step = self._step(lambda step: step.after)
        source = self.pick(each for each in step.after if not self._steps(stack)[each].once)
        self._change(stack, name, env={**step.env, "PEERS": f"${{{{ steps.{source}.by_node }}}}"})
        return f"have {stack}/{name} read {source} by node"

    def read_output(self):
        stack, name, step = self._step(lambda step: step.after and not step.once)
        steps = self._steps(stack)
        source = self.pick(
            each
            for each in step.after
            if isinstance(steps[each].do[0], Run) and steps[each].group == step.group
        )
        self._change(stack, source, outputs=("value",))
        self._change(stack, name, env={**step.env, "PEERS": f"${{{{ steps.{source}.outputs.value }}}}"})
        return f"have {stack}/{name} read an output of {source}"

    # Services

    def move_service(self):
        stack, name, step = self._step(services)
        moved = self.pick(services(step))
        to, other, target = self._step(lambda each: each is not step and _is_plain(each))
        back = services(target)[:1] if to == stack and self.pick([False, True]) else []
        self._change(stack, name, do=(*(each for each in step.do if each != moved), *back) or (Run(name),))
        self._change(to, other, do=(*(each for each in target.do if each not in back), moved))
        return f"move {moved.name} from {stack}/{name} to {to}/{other}" + ", in exchange" * bool(back)

    def move_step_to_other_stack(self):
        stack, name, step = self._step(services)
        to, env = SIDE if stack == MAIN else MAIN, {"VERSION": step.env.get("VERSION", "0")}
        self._put(to, self._name(name), replace(step, after=(), watch=(), was=(), env=env))
        self._drop(stack, name, step.after)
        return f"move {stack}/{name} to stack {to}"

    def _ship(self, flaw, test):
        stack, name, step = self._step(test)
        version = f"{next(self._numbers)}{flaw}"
        do = tuple(replace(each, content=version) if _is_conf(each) else each for each in step.do)
        self._change(stack, name, env={**step.env, "VERSION": version}, do=do)
        return f"ship version {version} of {stack}/{name}"

    def ship(self):
        return self._ship("", lambda step: True)

    def change_toucher(self):
        return self._ship("", lambda step: step.touches)

    def ship_failing(self):
        return self._ship(FAILS, self.pick([services, services, lambda step: True]))

    def ship_service(self):
        return self._ship("", services)

    def ship_failing_on_one_node(self):
        node = self.pick(self.stacks[MAIN].nodes)
        return self._ship(f"{ONLY_ON}{node}{FAILS}", self.pick([services, lambda step: True]))

    def ship_crashing(self):
        return self._ship(CRASHES, services)

    # Groups and nodes

    def rename_group(self):
        old, new = self.group, self._name("web")
        self.group, main = new, self.stacks[MAIN]
        nodes = {
            name: replace(node, groups=(new,)) if old in node.groups else node
            for name, node in main.nodes.items()
        }
        groups = {new if name == old else name: each for name, each in main.groups.items()}
        self._set(MAIN, nodes=nodes, groups=groups)
        for stack in self.stacks:
            for name, step in self._steps(stack).items():
                do = (File("pool", POOL % new),) if _is_pool(step) else step.do
                self._change(stack, name, group=new if step.group == old else step.group, do=do)
        return f"rename group {old} to {new}"

    def move_node(self):
        nodes = self.stacks[MAIN].nodes
        name = self.pick(each for each in [*nodes][1:] if "lb" not in nodes[each].groups)
        to = "spare" if self.group in nodes[name].groups else self.group
        self._set(MAIN, nodes={**nodes, name: replace(nodes[name], groups=(to,))})
        return f"move {name} to group {to}"

    def add_or_remove_node(self):
        nodes = dict(self.stacks[MAIN].nodes)
        if not (gone := nodes.pop("n4", None)):
            nodes["n4"] = self._node(4)
        self._set(MAIN, nodes=nodes)
        return f"{'remove' if gone else 'add'} node n4"

    def regroup_step(self):
        stack, name, step = self._step(lambda step: not step.once)
        group = self.pick(each for each in (self.group, "all", "spare") if each != step.group)
        self._change(stack, name, group=group)
        return f"run {stack}/{name} on group {group}"

    # Limits

    def set_rollout(self):
        stack, name, step = self._step(self.pick([services, services, lambda step: not step.once]))
        keys = self.pick(
            [
                {"batch": 2},
                {"batch": "50%"},
                {"tolerate": 1},
                {"canary": 1, "batch": 2},
                {"canary": 1, "soak": 1.0},
                {"canary": ("n2",)},
                {"by": "zone"},
                {"by": "zone", "batch": 2},
                {"offline": "defer"},
                {},
            ]
        )
        self._change(stack, name, rollout=replace(step.rollout, **keys) if keys else Rollout())
        return f"give {stack}/{name} the rollout {keys}"

    def set_canary(self):
        stack, name, step = self._step(services)
        keys = self.pick([{"canary": 1, "batch": 2}, {"canary": 1, "soak": 1.0}, {"canary": ("n2",)}])
        self._change(stack, name, rollout=replace(step.rollout, **keys))
        return f"give {stack}/{name} the rollout {keys}"

    def tolerate_one(self):
        self._set(MAIN, rollout=replace(self.stacks[MAIN].rollout, tolerate=1))
        return "tolerate one failure in each step"

    def keep_two_serving(self):
        self._settings(min_available=2)
        return "keep two nodes serving"

    def roll_back_on_failure(self):
        self._set(MAIN, on_failure="rollback")
        return "roll back on failure"

    def set_policy(self):
        keys = self.pick([{"on_failure": "rollback"}, {"rollout": Rollout(offline="defer")}, None])
        if keys:
            self._set(MAIN, **keys)
        else:
            self._settings(
                **(keys := self.pick([{"min_available": 2}, {"min_available": 1}, {"max_disrupted": 1}]))
            )
        return f"set {keys}"

    # Who, and when

    def add_balancers(self):
        main = self.stacks[MAIN]
        nodes = {name: Node(groups=("lb",), vars={"zone": "a"}) for name in self.pick([["x"], ["x", "y"]])}
        self._set(MAIN, nodes=main.nodes | nodes, groups=main.groups | {"lb": Group(settle=0.1)})
        return f"have the balancers {[*nodes]}"

    def set_around(self):
        stack, name, _ = self._step(self.pick([services, services, lambda step: True]))
        group = self.pick(["lb", "lb", None])
        env = {"SERVER": "${{ node.name }}"}
        self._change(stack, name, around=Around(enter="drain", leave="restore", group=group, env=env))
        return f"have {group or 'each node'} enter and leave around {stack}/{name}"

    def spoil_around(self):
        stack, name, step = self._step(lambda step: step.around)
        script = self.pick(["enter", "leave"])
        self._change(stack, name, around=replace(step.around, **{script: FAILS}))
        return f"have the {script} of {stack}/{name} fail"

    def drop_around(self):
        stack, name, _ = self._step(lambda step: step.around)
        self._change(stack, name, around=None)
        return f"take around from {stack}/{name}"

    def set_reload(self):
        """Its config is written first, so shipping a version of that alone reloads."""
        stack, name, step = self._step(services)
        reload = self.pick([Reload(signal="HUP"), Reload(run="reload"), False])
        do = [replace(each, reload=reload) if isinstance(each, Service) else each for each in step.do]
        if not any(map(_is_conf, do)):
            do.insert(0, File(self._name("conf"), "1", validate=self.pick([None, "check"])))
        self._change(stack, name, do=tuple(do))
        return f"have {stack}/{name} reload by {reload}"

    def ship_config(self):
        stack, name, step = self._step(lambda step: any(map(_is_conf, step.do)))
        version = str(next(self._numbers))
        do = tuple(replace(each, content=version) if _is_conf(each) else each for each in step.do)
        self._change(stack, name, do=do)
        return f"ship config {version} of {stack}/{name}"

    def set_window(self):
        window = self.pick([Window(cron="0 2 * * *", duration=each) for each in (1.0, 3600.0)] + [None])
        if self.pick([False, True]):
            self._set(MAIN, rollout=replace(self.stacks[MAIN].rollout, window=window))
            return f"give {MAIN} the window {window}"
        stack, name, step = self._step()
        self._change(stack, name, rollout=replace(step.rollout, window=window))
        return f"give {stack}/{name} the window {window}"

    def select_canaries(self):
        stack, name, step = self._step(services)
        self._change(stack, name, rollout=replace(step.rollout, canary=("n*,zone=a",)))
        return f"send {stack}/{name} to zone a first"

    def mend(self):
        """Make every version sound, and ask for no more serving nodes than a restart can leave."""
        members = sum(self.group in node.groups for node in self.stacks[MAIN].nodes.values())
        if (self.stacks[MAIN].groups[self.group].min_available or 0) >= members:
            self._settings(min_available=None)
        for stack in self.stacks:
            for name, step in self._steps(stack).items():
                if step.env.get("VERSION", "").endswith((FAILS, CRASHES)):
                    self._change(stack, name, env={**step.env, "VERSION": str(next(self._numbers))})
                if step.around:
                    self._change(stack, name, around=replace(step.around, enter="drain", leave="restore"))
                if isinstance(step.rollout.canary, tuple) and step.group != "all":
                    self._change(stack, name, rollout=replace(step.rollout, canary=1))


def _is_pool(step):
    return any(isinstance(each, File) and each.path == "pool" for each in step.do)


def _is_conf(action):
    return isinstance(action, File) and action.path != "pool" and not action.blob


def _is_plain(step):
    return not (step.once or step.touches or Reboot() in step.do)


EDITS = [
    *["rename_step", "rename_two_steps"] * 3,
    *["split_step", "move_service", "ship", "ship_failing", "ship_crashing", "set_rollout"] * 2,
    *["add_step", "add_once_step", "add_reboot", "add_service", "add_toucher", "add_pool", "change_toucher"],
    *["merge_steps", "reorder_steps", "remove_step", "toggle_undo", "watch_step", "read_by_node"],
    *[
        "move_step_to_other_stack",
        "rename_group",
        "move_node",
        "add_or_remove_node",
        "regroup_step",
        "set_policy",
    ],
]
"""The commoner ones are listed more than once."""


class Theme(NamedTuple):
    """Edits that are made before the first apply, and those that the sequence then chooses from."""

    first: list[str]
    edits: list[str]


_SHIPS = ["ship_service", "ship_failing", "ship_failing_on_one_node", "ship_crashing"]
_MOVES = ["rename_step", "rename_two_steps", "split_step", "move_service", "move_step_to_other_stack"]
ANYTHING = Theme([], EDITS)
THEMES = [
    Theme(["set_canary", "tolerate_one"], [*_SHIPS, "ship_service", "ship_failing_on_one_node", "add_step"]),
    Theme(["add_service", "keep_two_serving"], [*_SHIPS, "ship_service", "add_reboot", "rename_step"]),
    Theme(["add_step", "add_step"], [*_MOVES, "rename_two_steps", "ship", "add_once_step", "remove_step"]),
    Theme(
        ["add_step", "read_output", "add_step", "watch_step"],
        ["ship", "ship", "watch_step", "ship_failing_on_one_node", "remove_step", "read_output"],
    ),
    Theme(
        ["roll_back_on_failure"],
        ["rename_group", "move_node", "ship_failing", "ship_crashing", "rename_step"],
    ),
    Theme(["add_step", "add_toucher"], [*_MOVES, "change_toucher", "change_toucher", "ship_crashing"]),
    Theme(
        ["add_migration"], [*_MOVES, "rename_two_steps", "rename_two_steps", "ship_failing", "regroup_step"]
    ),
]
"""Some faults take several particular edits, which would seldom meet if each were drawn from them all."""

_TIMING = ["set_around", "set_around", "spoil_around", "drop_around", "add_balancers", "select_canaries"]
_TIMING += ["set_reload", "ship_config", "ship_config", "set_window"]


def with_timing(theme):
    """The theme, with the keys that say who runs what around an attempt, and when."""
    edits = theme.edits * -(-2 * len(_TIMING) // len(theme.edits))
    return Theme([*theme.first, "add_balancers", "set_around", "set_reload"], [*edits, *_TIMING])


def describe(stack):
    """The file, one line to a step."""
    lines = [
        f"{stack.name}: {stack.on_failure} {stack.groups} {[(n, *e.groups) for n, e in stack.nodes.items()]}"
    ]
    for name, step in stack.steps.items():
        do = [getattr(each, "name", None) or type(each).__name__.lower() for each in step.do]
        blank = Step(group="", do=())
        keys = {key: getattr(step, key) for key in step.__struct_fields__ if key != "do"}
        shown = " ".join(f"{key}={value}" for key, value in keys.items() if value != getattr(blank, key))
        lines.append(f"  {name}: [{', '.join(do)}] {shown}")
    return lines
