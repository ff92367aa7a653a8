"""What a quiet node costs at rest, counted on its TLS connection to Mosquitto."""

import asyncio
import time
from contextlib import suppress
from statistics import mean

import anyio

import reconvene
from bench.results import Figure, expect
from bench.rig import RECONVENE, chain, rig
from reconvene.adapters.mqtt.client import QUIET_KEEPALIVE_SECONDS
from reconvene.domain.messages import HEARTBEAT_SECONDS
from tests.support.certificates import Authority
from tests.support.mosquitto import Mosquitto

MONTH_SECONDS = 30 * 24 * 3600
PERIOD_SECONDS = 15 * 60
SETTLE_SECONDS = 20
"""After work, the controller may repeat its last message once to ask the broker about it."""
PING_BYTES = 64
"""No report is as short."""


class Meter:
    """A relay that notes the direction and size of all that passes."""

    def __init__(self, port):
        self._port, self.passed = port, []

    async def serve(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        await asyncio.gather(
            self._pass_on("up", reader, far_writer), self._pass_on("down", far_reader, writer)
        )

    async def _pass_on(self, direction, reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                self.passed.append((direction, len(data)))
                writer.write(data)
        writer.close()


def stamps(nodes, round):
    return chain(nodes, 5, lambda _: reconvene.Run(f"date +%s.%N >> stamps # {round}"), check="true")


async def rest(heartbeat=15, seconds=65):
    """A month of `--heartbeat 15m` with TLS, from the bytes of each kind of exchange at a shorter heartbeat."""
    async with rig(1) as fleet:
        [node], authority = fleet.nodes, Authority(fleet.folder / "ca")
        with Mosquitto(fleet.folder / "tls", authority=authority) as broker:
            meter = Meter(broker.port)
            relay = await asyncio.start_server(meter.serve, "127.0.0.1")
            url = f"mqtts://127.0.0.1:{relay.sockets[0].getsockname()[1]}?ca={authority.ca}"
            await fleet.spawn(
                RECONVENE, "controller", "--broker", f"{broker.url}?ca={authority.ca}", *fleet.options
            )
            (token := fleet.folder / "token").write_text(await fleet.fleet.token(node))
            place = ["--broker", url, "--dir", fleet.folder / node, "--token-file", token]
            await fleet.spawn(RECONVENE, "agent", node, *place, "--heartbeat", f"{heartbeat}s")
            await fleet.until_online()
            await fleet.roll_out(stamps(fleet.nodes, 0))
            await anyio.sleep(SETTLE_SECONDS)
            meter.passed.clear()
            await anyio.sleep(seconds)
            passed, began = list(meter.passed), time.time()
            await fleet.roll_out(stamps(fleet.nodes, 1))
            started = float((fleet.folder / node / "work" / "stamps").read_text().split()[5])
            expect(not (await fleet.kinds(0))["node_offline"], "the node was called offline")
            relay.close()
    reports = [size for way, size in passed if way == "up" and size > PING_BYTES]
    pings, pongs = (
        [size for way, size in passed if way == to and size <= PING_BYTES] for to in ("up", "down")
    )
    expect(reports and pings and pongs, "the run was too short to see each kind of exchange")
    expect(len(reports) <= seconds / (heartbeat - HEARTBEAT_SECONDS) + 1, f"it sent {len(reports)} reports")
    expect(len(reports) + len(pings) + len(pongs) == len(passed), "it was sent a message at rest")
    ping = mean(pings) + mean(pongs)
    rate = mean(reports) / (PERIOD_SECONDS - HEARTBEAT_SECONDS) + ping / QUIET_KEEPALIVE_SECONDS
    yield Figure("rest, a report", reports, "bytes")
    yield Figure("rest, a ping and its answer", [ping], "bytes")
    yield Figure("rest, a month", [rate * MONTH_SECONDS / 1e6], "MB", at_most=3)
    yield Figure("rest, from `apply` until the script runs", [started - began], "s", at_most=1)
