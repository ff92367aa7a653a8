"""The first release rendered and stored each node's text whole."""

import reconvene

PAD = "é" * 600
STACK = f"""
    stack: s
    nodes: {{a: {{}}, b: {{}}, c: {{}}, d: {{}}, e: {{}}, f: {{}}, g: {{}}, h: {{}}}}
    steps:
      hosts:
        group: all
        file:
          path: hosts
          content: "${{{{ node.name }}}}:{{% for m in groups.all.members %}}${{{{ m.name }}}}{PAD}{{% endfor %}}"
"""


def test_its_texts_rerun_nothing_and_its_agent_gets_a_spliced_one(released, make_fleet):
    def holds(node, text):
        fleet.until(
            lambda: any(task.node == node and task.state == "done" for task in fleet.status("s").tasks)
        )
        return (fleet.work(node) / "hosts").read_text() == text

    listed = "".join(name + PAD for name in "abcdefgh")
    fleet = make_fleet(create=False)
    released.cli(fleet, "init")
    file = fleet.write(STACK)
    released.cli(fleet, "apply", str(file))
    fleet.reopen()
    controller = released.start_controller(fleet)
    released.start_agent(fleet, "a")
    assert holds("a", f"a:{listed}")
    controller.kill()
    assert "a" not in {node for each in fleet.api.plan(reconvene.load(file)).tasks for node in each.nodes}

    fleet.start_controller()
    fleet.start_agent("b")
    fleet.apply(STACK.replace("}}:", "}}="))
    assert holds("a", f"a={listed}")
    assert holds("b", f"b={listed}")
    refusal = fleet.cli("status", env=released.env)
    assert refusal.returncode and "newer release" in refusal.stderr
