"""What an editor shows for each key. A name that has two meanings is qualified by its parent."""

from typing import Any

_DESCRIPTIONS = {
    "stack": "The stack's name.",
    "steps": "The steps, by name.",
    "nodes": "The machines that this stack brings to the fleet, by name.",
    "inventory": "Ansible inventories to read nodes and groups from, relative to this file.",
    "groups": "Groups that may be empty, and their settings.",
    "vars": "Variables, read as ${{ vars.NAME }}.",
    "rollout": "How fast a step moves through its nodes. At the top level, defaults for every step.",
    "on_failure": "Whether a failed revision halts, or goes back to the last one that converged.",
    "nodes.groups": "The groups that this node is in.",
    "nodes.vars": "This node's variables, read as ${{ node.vars.NAME }}.",
    "locked": "Add the node locked, so that it gets no work until it is unlocked.",
    "group": "The groups to run on. `all` is every node.",
    "do": "The actions, in order.",
    "after": "Steps that must be done on all their nodes first.",
    "watch": "Like `after`, and this step runs again when they change.",
    "once": "Run on one node of the group. The result outlives that node.",
    "when": "An expression. Where it is false, the step is not wanted.",
    "key": "An expression. The step runs again only when its value changes.",
    "env": "Environment variables for scripts and services: the way to pass values to a script.",
    "user": "The account that scripts and services run as.",
    "outputs": "Names that scripts write to $RECONVENE_OUTPUTS as name=value lines.",
    "timeout": "The longest that one attempt may take.",
    "retries": "Further attempts after a failure.",
    "repeatable": "Whether the step is safe to cut short and run again.",
    "sync": "Whether to flush the disk before success is recorded.",
    "check": "A script that exits 0 while the step's effect holds.",
    "check_every": "The time between two runs of `check`.",
    "undo": "A script to run when the step, its stack or its node is taken away.",
    "owns": "Resources that no other step may own on the same node.",
    "touches": "Resources whose owner must let go while this step runs.",
    "approve": "Where to wait for `reconvene approve`.",
    "batch": "The most nodes in flight: a count or a percentage.",
    "tolerate": "Nodes that may fail without halting the step: a count or a percentage.",
    "offline": "Whether to wait for offline nodes, or let them catch up later.",
    "canary": "The nodes that go first: a count, a percentage or names.",
    "soak": "How long the canaries must stay healthy.",
    "by": "A node variable. Nodes with one value of it go at a time.",
    "run": "Shell text. It is never templated: pass values through `env`.",
    "script": "A script file, relative to this file.",
    "file": "Write a file atomically.",
    "path": "Where the file goes on the node.",
    "content": "The file's text, as a template.",
    "template": "A template file, relative to this file.",
    "source": "A file to copy byte for byte, relative to this file.",
    "url": "Where the node downloads the file from.",
    "sha256": "The SHA-256 of the download.",
    "mode": "Permissions in octal, as for chmod.",
    "owner": "The account that owns the file.",
    "service": "Start or restart a process or a systemd unit, and keep it running.",
    "name": "The service's name.",
    "command": "A list of arguments, or shell text.",
    "unit": "A systemd unit.",
    "ready": "How to tell that the service has started.",
    "tcp": "A HOST:PORT that must accept a connection.",
    "http": "A URL that must answer.",
    "ready.run": "A script that must exit 0.",
    "ready.timeout": "The longest that the service may take to be ready.",
    "stable": "How long the service must stay ready before the task is done.",
    "stop": "How to stop a command. Without it, all its processes get TERM and 10 s.",
    "signal": "The signal for the service's main process, such as TERM, INT or QUIT.",
    "stop.timeout": "How long the service may take to exit before it is killed.",
    "wait": "Wait for `reconvene signal`.",
    "reboot": "Reboot the node.",
    "call": "Await a Python function registered on the agent.",
    "handler": "The name that the function was registered under.",
    "with": "The function's arguments.",
    "settle": "How long the group must be unchanged before steps that read it run.",
    "ready_after": "A step that a node must have done to be available.",
    "lost_after": "How long a node may be offline and still be available.",
    "max_disrupted": "The most nodes in flight, over all steps and stacks.",
    "quorum": "Makes the group a cluster that must keep its majority.",
    "driver": "`etcd`, or a driver registered on the agents.",
    "step": "The step that starts a member.",
    "client_url": "Where a member serves clients.",
    "peer_url": "Where a member serves its peers.",
    "tls": "The files, on the node, that the driver connects with.",
    "ca": "The path of the CA certificate.",
    "cert": "The path of the client certificate.",
    "tls.key": "The path of the client's private key.",
    "adopt": "The cluster exists already: never found one.",
}


def described(schema: Any, parent: str = "") -> Any:
    """A copy of `schema` with a description on each key."""
    if isinstance(schema, list):
        return [described(each, parent) for each in schema]
    if not isinstance(schema, dict):
        return schema
    copy = {word: described(value, parent) for word, value in schema.items() if word != "properties"}
    for key, value in schema.get("properties", {}).items():
        text = _DESCRIPTIONS.get(f"{parent}.{key}") or _DESCRIPTIONS.get(key, "")
        copy.setdefault("properties", {})[key] = {"description": text, **described(value, key)}
    return copy
