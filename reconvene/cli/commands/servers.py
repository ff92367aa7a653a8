"""Commands that run until they are stopped."""

import os
from pathlib import Path
from typing import Annotated

import anyio
from typer import Argument, Option

import reconvene
from reconvene.api.addresses import host_and_port
from reconvene.cli.commands.joining import identity
from reconvene.cli.logs import LogFormat, LogLevel, start_logging
from reconvene.cli.options import seconds
from reconvene.cli.places import Place
from reconvene.cli.running import until_stopped
from reconvene.cli.terminal import say
from reconvene.domain.errors import InputError

Broker = Annotated[
    str | None, Option(metavar="URL", help="mqtt://HOST:PORT or mqtts://... (default: $RECONVENE_BROKER).")
]
MaxMessage = Annotated[
    int | None, Option(metavar="BYTES", help="The broker's largest packet (the default fits 128 KiB).")
]
# These two are how `up` runs its children.
Lifeline = Annotated[bool, Option("--lifeline", hidden=True)]
Confine = Annotated[bool, Option("--confine", hidden=True)]


async def controller(
    place: Place,
    broker: Broker = None,
    listen: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="Run a broker of its own here (default: 127.0.0.1:1883)."),
    ] = None,
    metrics: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Serve /metrics and /health here.")
    ] = None,
    max_message: MaxMessage = None,
    notify: Annotated[
        str | None, Option(metavar="URL", help="POST notices here (default: $RECONVENE_NOTIFY).")
    ] = None,
    notify_on: Annotated[
        str | None,
        Option(metavar="KINDS", help="Some of failed, degraded, rolled_back, converged and blocked."),
    ] = None,
    log_format: LogFormat = "text",
    log_level: LogLevel = "info",
    lifeline: Lifeline = False,
) -> None:
    """Run the controller, or stand by while another leads."""
    log = start_logging(log_format, log_level)
    async with until_stopped(lifeline=lifeline):
        from reconvene.adapters.mqtt.client import MqttTransport
        from reconvene.api.controller import courier_for
        from reconvene.reconciler.parts import checked_size

        if broker is not None and listen is not None:
            raise InputError("give either --broker or --listen, not both")
        if broker is None and listen is None:
            broker = os.environ.get("RECONVENE_BROKER") or None
        if notify is None:
            notify = os.environ.get("RECONVENE_NOTIFY") or None
        if notify_on is None:
            notify_on = os.environ.get("RECONVENE_NOTIFY_ON") or None
        # Bad input must leave no home behind.
        courier_for(notify, notify_on)
        checked_size(max_message)
        if broker is not None:
            MqttTransport(broker)
        for address in (listen, metrics):
            if address is not None:
                host_and_port(address)
        async with place.open(create=True) as fleet:
            await reconvene.Controller(
                fleet,
                broker=broker,
                listen=listen,
                metrics=metrics,
                max_message=max_message,
                notify=notify,
                notify_on=notify_on,
            ).run()
    log.info("stopped")


async def agent(
    dir: Annotated[
        Path, Option("--dir", metavar="DIR", readable=False, help="For its journal and its work folder.")
    ],
    node: Annotated[
        str | None, Argument(metavar="[NODE]", help="Its name (default, when it joins: the host's).")
    ] = None,
    join: Annotated[
        Path | None, Option(metavar="FILE", readable=False, help="Holds what `node invite` printed.")
    ] = None,
    token_file: Annotated[
        Path | None, Option(metavar="FILE", readable=False, help="Holds what `node token` printed.")
    ] = None,
    broker: Broker = None,
    heartbeat: Annotated[
        str | None, Option(metavar="T", help="At rest, report only this often, such as 15m.")
    ] = None,
    max_message: MaxMessage = None,
    log_format: LogFormat = "text",
    log_level: LogLevel = "info",
    lifeline: Lifeline = False,
    confine: Confine = False,
) -> None:
    """Run a node's agent. Its scripts and services outlive it."""
    log = start_logging(log_format, log_level)
    async with until_stopped(lifeline=lifeline):
        from reconvene.api.agent import checked_rest
        from reconvene.reconciler.parts import checked_size

        # Bad input must spend no use of an invitation.
        checked_rest(rest := seconds(heartbeat, "--heartbeat"))
        checked_size(max_message)
        node, broker, token = await identity(node, dir, join, token_file, broker)
        await reconvene.Agent(
            node,
            broker=broker,
            dir=dir,
            token=token,
            allow_host=not confine,
            heartbeat=rest,
            max_message=max_message,
        ).run()
    log.info("stopped")


async def dashboard(
    place: Place,
    listen: Annotated[str, Option(metavar="HOST:PORT", help="Where to serve it.")] = "127.0.0.1:8480",
) -> None:
    """Serve a live, read-only page about the fleet."""
    async with until_stopped(), place.open() as fleet, reconvene.dashboard(fleet, listen=listen) as url:
        say(f"dashboard: {url}")
        await anyio.sleep_forever()
