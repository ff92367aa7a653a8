"""A log with several stacks, each in another state, for the pages that look across a fleet."""

from reconvene.domain import events as e
from reconvene.reconciler.commands import apply, steer
from tests.adapters.web.histories import QuickTabletop
from tests.support.tabletop import read

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
LONG = [f"production-eu-central-1-ingest-{number:02}-storage-internal-example" for number in (1, 2, 3)]
SHOP = """
stack: shop
vars: {{version: "{version}"}}
nodes:
  web-1: {{groups: [web], vars: {{zone: a}}}}
  web-2: {{groups: [web], vars: {{zone: {zone}}}}}
  web-3: {{groups: [web], vars: {{zone: c}}}}
  db-1: {{groups: [db]}}
steps:
  schema: {{group: db, once: true, run: "migrate"}}
  conf: {{group: web, file: {{path: shop.conf, content: "port = 80\\nbanner = {banner}\\n"}}}}
  app:
    group: web
    after: [schema, conf]
    env: {{VERSION: "${{{{ vars.version }}}}"}}
    run: |
      fetch "$VERSION"
      {install}
"""


def _simple(name, group, nodes, step="run: 'true'"):
    listed = ", ".join(f"{node}: {{groups: [{group}]}}" for node in nodes)
    return f"{{stack: {name}, nodes: {{{listed}}}, steps: {{setup: {{group: {group}, {step}}}}}}}"


def company():
    """`archive` has converged, in its 30th revision, and comes first by name. `shop` has failed on web-2,
    `billing` is paused, `mail` cancelled, and `ingest` is under way. db-1 was offline once and mail-1 still is.
    """
    table = QuickTabletop()

    def ship(text, actor="operator", message=""):
        table.append(apply.apply(table.state, read(text), message=message), actor)
        table.arrive(*(name for name, each in table.state.presence.items() if each.link == "unknown"))

    for number in range(1, 31):
        ship(_simple("archive", "cold", ["cold-1"], f"run: 'keep {number}'"))
        table.settle()
    ship(SHOP.format(version="1.9", zone="b", banner="hello", install="install"), "ann", "First release")
    table.settle()
    ship(_simple("metrics", "web", [], "service: {name: exporter, command: [exporter]}"))
    table.settle()
    table.happen(e.ServiceChanged("web-2", stack="metrics", step="setup", service="exporter", up=False,
                                  exits=3, why="it exited with code 1", output="cannot write its cache\n"))  # fmt: skip
    table.vanish("db-1")
    table.arrive("db-1")
    ship(
        SHOP.format(version="1.10", zone="d", banner=MARKUP, install="install --fast"), "bo", f"Ship {MARKUP}"
    )
    while not (running := [each for each in table.state.open_attempts() if each.issued.step == "app"]):
        table.finish_all()
    for each in running:
        if each.issued.node != "web-2":
            table.finish("app", each.issued.node)
    output = f"fetched 10%\rfetched 100%\r\n{MARKUP}\nno space left on device\n"
    table.finish("app", "web-2", "failed", error="exit code 2", exit_code=2, output=output)
    for name, command in (("billing", steer.pause), ("mail", steer.cancel)):
        ship(_simple(name, name, [f"{name}-1"]))
        table.do(command, name)
    ship(_simple("ingest", "ingest", LONG))
    table.vanish("mail-1")
    return table
