"""Certificates that `openssl` makes by the usual recipes work on every Python."""

import re
import ssl
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from reconvene.adapters.etcd import EtcdDriver
from reconvene.adapters.mqtt.client import MqttTransport
from tests.support import programs
from tests.support.certificates import Pair
from tests.support.etcd import Etcd
from tests.support.mosquitto import Mosquitto
from tests.support.waiting import until_async

MANUAL = (Path(__file__).parents[2] / "docs" / "own-broker.md").read_text()
OURS = (
    re.search(r"^openssl req .*?^chmod \+x issue$", MANUAL, re.M | re.S)[0]
    + "\n./issue broker server -addext subjectAltName=DNS:localhost,IP:127.0.0.1\n./issue a client"
)
# As in mosquitto-tls(7): the authority states no key usage, and the certificates have no extensions.
BARE = """
key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
openssl req -new -x509 $key -days 2 -extensions v3_ca -subj /CN=authority -keyout ca.key -out ca.crt
for name in server client; do
    openssl req -new $key -subj /CN=localhost -keyout $name.key -out $name.csr
    openssl x509 -req -in $name.csr -CA ca.crt -CAkey ca.key -CAcreateserial -days 2 -out $name.crt $more
done
"""


@pytest.fixture(autouse=True)
def strict_defaults(monkeypatch):
    """Gives an older Python the default of 3.13."""
    create = ssl.create_default_context

    def strict(*arguments, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)


def made_by(recipe, folder):
    programs.require("openssl")
    subprocess.run(["sh", "-ec", recipe], cwd=folder, check=True, capture_output=True)
    server, client = (Pair(folder / f"{name}.crt", folder / f"{name}.key") for name in ("server", "client"))
    return SimpleNamespace(ca=folder / "ca.crt", server=lambda *_: server, client=lambda: client)


@pytest.mark.parametrize("recipe", [OURS, BARE], ids=["the manual's", "mosquitto's"])
async def test_the_broker_is_reached(recipe, tmp_path):
    authority = made_by(recipe, tmp_path)
    cert, key = authority.client()
    with Mosquitto(tmp_path, authority=authority, client_certificates=True) as broker:
        url = f"mqtts://localhost:{broker.port}?ca={authority.ca}&cert={cert}&key={key}"
        async with MqttTransport(url).connect("t") as connection:
            await connection.publish([("t", b"hello")])
            assert await connection.receive() == [("t", b"hello")]


async def test_etcd_is_reached(tmp_path):
    named = "echo subjectAltName=IP:127.0.0.1 > names; more='-extfile names'"
    with Etcd(tmp_path, made_by(named + BARE, tmp_path)) as etcd:
        member = etcd.member()
        member.start([member])

        async def look():
            observed = await EtcdDriver().observe(etcd.cluster())
            assert "not trusted" not in observed.error
            return observed.has_quorum

        await until_async(look)
