"""The `user` commands, and what `serve` refuses before it listens."""

import socket

import pytest
from cryptography.hazmat.primitives import serialization


def test_users_are_added_listed_and_removed(cli):
    cli("init")
    assert "no users" in cli("user list").out
    token = cli("user add ada --role steer --expires 2h --request-id x").out
    again = cli("user add ada --role steer --expires 2h --request-id x --json").json
    assert again == {"name": "ada", "role": "steer", "token": token.removesuffix("\n")}
    ada = cli("user list --json").json["ada"]
    assert round((ada["expires"] - ada["added"]) / 3600) == 2
    assert cli("user list").out.split()[:3] == ["ada", "steer", "expires"]
    assert "did you mean 'ada'?" in cli("user remove adda", code=2).err
    assert cli("user remove ada").out == "ada: removed\n"
    assert cli("user list --json").json == {}


@pytest.fixture
def refusal(cli, monkeypatch):
    """What `serve` says to these flags. No socket is ever bound."""

    def no_socket(*_, **__):
        raise OSError(0, "it came as far as binding")

    def said(flags):
        return cli(f"serve {flags}", code=2).err

    cli("init")
    monkeypatch.setattr(socket, "create_server", no_socket)
    return said


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "192.0.2.1", "localhost.invalid"])
def test_plain_http_off_loopback_needs_a_proxy(refusal, authority, host):
    pair = authority.server()
    assert "is not loopback" in refusal(f"--listen {host}:0")
    for flags in ("--behind-proxy", f"--tls-cert {pair.cert} --tls-key {pair.key}"):
        assert "as far as binding" in refusal(f"--listen {host}:0 {flags}")


def test_bad_certificate_files_are_named(refusal, authority, tmp_path):
    (cert, key), other = authority.server(), authority.server("other").key
    locked, missing = tmp_path / "locked", tmp_path / "missing"
    locked.write_bytes(
        serialization.load_pem_private_key(key.read_bytes(), None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(b"password"),
        )
    )
    for files, said in {
        (missing, key): f"{missing}: cannot read the certificate",
        (cert, tmp_path): f"{tmp_path}: cannot read the key",
        (key, cert): f"{key}: this is not a certificate",
        (cert, cert): f"{cert}: this is not a private key",
        (cert, other): f"{other}: this is not the key of the certificate",
        (cert, locked): f"{locked}: the key is encrypted",
    }.items():
        assert said in refusal("--listen 127.0.0.1:0 --tls-cert {} --tls-key {}".format(*files))
    assert "give both" in refusal(f"--listen 127.0.0.1:0 --tls-cert {cert}")
