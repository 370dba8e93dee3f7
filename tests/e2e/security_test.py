"""TLS and mutual TLS, the key from a file, and what start-up says of bad files."""

import contextlib
import http.client
import json
import shutil
import socket
import ssl
import subprocess
import sys
import time
import types
from pathlib import Path

import certificates
import fuseline
import numpy as np
import pytest
from certificates import Identity
from serving import (
    PATIENCE,
    SERVICE,
    TEST_SETTINGS,
    HttpReply,
    Server,
    clean_environment,
    refusal,
    request,
    wait_until,
)

KEY = "s3cret key"
WITH_KEY = {"Authorization": f"Bearer {KEY}"}
BODY = b'{"inputs": "blue door"}'


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    root = certificates.make(folder, "root", authority=True)
    staff = certificates.make(folder, "staff", authority=True)
    return types.SimpleNamespace(
        folder=folder,
        root=root,
        staff=staff,
        server=root.sign("intermediate", authority=True).sign("server"),
        member=staff.sign("member"),
        stranger=root.sign("stranger"),
    )


def as_notepad_saves(path):
    saved = path.with_name(f"saved {path.name}")
    saved.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    return saved


@pytest.fixture(scope="module")
def secure(program, tiny_bert, pki):
    """TLS and a key. Its log is checked at the end."""
    (pki.folder / "api").write_text(f"{KEY}\n")
    files = Identity(as_notepad_saves(pki.server.cert), as_notepad_saves(pki.server.key))
    flags = [*files.flags, "--api-key-file", as_notepad_saves(pki.folder / "api"), "--log-level", "debug"]
    with Server(program, tiny_bert, *flags) as server:
        yield server
    assert not any(secret in server.log for secret in (KEY, "blue door", "PRIVATE KEY"))


@pytest.fixture(scope="module")
def mutual(program, tiny_bert, pki):
    with Server(program, tiny_bert, *pki.server.flags, "--tls-client-ca", pki.staff.cert) as server:
        yield server


def http_address(server):
    return server.url.removeprefix("https://")


def endpoint(server):
    host, port = http_address(server).rsplit(":", 1)
    return host, int(port)


def https(server, tls):
    return contextlib.closing(http.client.HTTPSConnection(*endpoint(server), timeout=PATIENCE, context=tls))


def post(connection, body=BODY):
    connection.request("POST", "/embed", body, WITH_KEY)
    return HttpReply.read(connection.getresponse())


def embed(channel, key=KEY):
    call = channel.unary_unary(f"/{SERVICE}/Embed")
    metadata = [("authorization", f"Bearer {key}")]
    return call(request("Embed", ["blue door"]).SerializeToString(), PATIENCE, metadata)


def test_both_ports_take_grpc_under_tls(secure, pki):
    for address in (secure.address, http_address(secure)):
        with certificates.channel(address, pki.root) as channel:
            assert len(embed(channel)) > 512
            assert refusal(lambda: embed(channel, KEY[:-1]))[0] == "UNAUTHENTICATED"


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize("offered", [[], ["h2", "http/1.1"]])
def test_https_keeps_alive_and_carries_large_messages(secure, pki, version, offered):
    tls = certificates.context(pki.root)
    tls.maximum_version = version
    tls.set_alpn_protocols(offered)
    with https(secure, tls) as connection:
        [alone] = post(connection).result
        assert connection.sock.selected_alpn_protocol() == ("http/1.1" if offered else None)
        many = json.dumps({"inputs": ["blue door"] * 1000}).ljust(3_000_000)
        assert post(connection, many).result == [alone] * 1000


# Short pauses make a piece arrive while the server is looking at the one before.
@pytest.mark.parametrize("pause", [0.02, 0.001, 0.0003, 0.0001, 0])
def test_a_hello_that_comes_in_pieces_reaches_grpc(secure, pki, pause):
    tls = certificates.context(pki.root)
    tls.set_alpn_protocols(["h2"])
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    session = tls.wrap_bio(incoming, outgoing, server_hostname="localhost")
    with socket.create_connection(endpoint(secure), PATIENCE) as raw:
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        frame = None
        while frame is None:
            with contextlib.suppress(ssl.SSLWantReadError):
                frame = session.read(9)
                break
            for size in (3, 100, -1):
                raw.sendall(outgoing.read(size))
                time.sleep(pause)
            assert incoming.write(raw.recv(1 << 16)), "the server closed the connection"
    assert frame[3] == 4  # Only gRPC sends its SETTINGS unasked.


def test_plain_clients_are_told_to_use_tls_but_probes_are_answered(secure):
    with contextlib.closing(http.client.HTTPConnection(*endpoint(secure), timeout=PATIENCE)) as connection:
        for path, status in (("/livez", 200), ("/readyz", 200), ("/metrics", 400), ("/info", 400)):
            connection.request("GET", path, headers=WITH_KEY)
            reply = HttpReply.read(connection.getresponse())
            assert reply.status == status and (status == 200 or "https://" in reply.message)
    for address in (secure.address, http_address(secure)):
        with fuseline.Client(address) as client, pytest.raises(fuseline.Error, match="needs TLS"):
            client.embed("dog")
    assert secure.metrics_url.startswith("http://") and secure.metric("fuseline_admitted_calls") == 0


def test_the_printed_examples_work(secure, mutual, pki):
    variables = {
        "FUSELINE_API_KEY": KEY,
        "CLIENT_CERT": str(pki.member.cert),
        "CLIENT_KEY": str(pki.member.key),
    }
    for server in (secure, mutual):
        assert f"Try it at {server.url}/ui" in server.log and server.url.startswith("https://")
        printed = next(line for line in server.lines if "curl" in line)
        output = subprocess.check_output(
            ["sh", "-c", printed], env=clean_environment(variables), timeout=PATIENCE
        )
        assert json.loads(output)["embeddings"]


def test_mutual_tls_lets_in_only_the_named_authoritys_clients(mutual, pki):
    for address in (mutual.address, http_address(mutual)):
        with certificates.channel(address, pki.root, pki.member) as channel:
            assert embed(channel)
        for own in (None, pki.stranger):
            with certificates.channel(address, pki.root, own) as channel:
                assert refusal(lambda: embed(channel))[0] == "UNAVAILABLE"
    for own, alert in ((None, "CERTIFICATE_REQUIRED"), (pki.stranger, "UNKNOWN_CA")):
        tls = certificates.context(pki.root, own)
        with https(mutual, tls) as connection, pytest.raises(ssl.SSLError, match=alert):
            post(connection)


def test_a_session_of_mutual_tls_can_be_resumed(mutual, pki):
    tls, session = certificates.context(pki.root, pki.member), None
    for resumed in (False, True):
        raw = socket.create_connection(endpoint(mutual), PATIENCE)
        with tls.wrap_socket(raw, server_hostname="localhost", session=session) as wire:
            wire.sendall(b"GET /info HTTP/1.1\r\nHost: test\r\n\r\n")
            assert wire.recv(12) == b"HTTP/1.1 200" and wire.session_reused == resumed
            session = wire.session


def test_the_python_client_its_bulk_job_and_the_load_generator(
    program, secure, mutual, pki, tmp_path, monkeypatch
):
    (tmp_path / "key").write_text(f"{KEY}\r\n", encoding="utf-16")
    monkeypatch.setenv("FUSELINE_API_KEY_FILE", str(tmp_path / "key"))
    monkeypatch.delenv("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", str(pki.root.cert))
    with fuseline.Client(secure.url) as client:
        expected = client.embed(["blue door"])
    doubter = fuseline.Client(secure.url, tls_ca=pki.staff.cert)
    with doubter, pytest.raises(fuseline.Error, match="tls_ca.*(?i:certificate)"):
        doubter.embed("dog")
    with pytest.raises(ValueError, match="tls_key is .* no private key"):
        fuseline.Client(secure.url, tls_cert=pki.member.cert, tls_key=pki.member.cert)

    flags = ["--tls-ca", as_notepad_saves(pki.root.cert), *pki.member.flags]
    (tmp_path / "texts.txt").write_text("blue door\n")
    job = ["-m", "fuseline", "embed", tmp_path / "texts.txt", tmp_path / "out", "--server", mutual.address]
    monkeypatch.setenv("PYTHONPATH", str(Path(fuseline.__file__).parents[1]))
    subprocess.run([sys.executable, *job, *flags], check=True, timeout=PATIENCE)
    np.testing.assert_array_equal(np.load(next(tmp_path.glob("out/*/vectors.npy"))), expected)

    load = ["--target", secure.url, "--duration", "0.2", "--warm-up", "0", "--api-key-file", tmp_path / "key"]
    subprocess.run([program, "bench", "serve", *load, *flags], check=True, timeout=PATIENCE)


def test_a_renewed_certificate_is_taken_and_a_broken_one_is_not(program, tiny_bert, pki, tmp_path):
    def serves(authority):
        with https(server, certificates.context(authority)) as connection:
            try:
                post(connection)
            except ssl.SSLCertVerificationError:
                return False
        with certificates.channel(server.address, authority) as channel:
            return bool(embed(channel))

    both = tmp_path / "both.pem"
    both.write_bytes(pki.server.key.read_bytes() + pki.server.cert.read_bytes())
    with (
        Server(program, tiny_bert, *Identity(both, both).flags) as server,
        certificates.channel(server.address, pki.root) as early,
    ):
        assert embed(early)
        shutil.copy(pki.member.cert, both)
        wait_until(lambda: serves(pki.root) and "goes on with the files" in server.log, "the log says so")
        both.write_bytes(pki.member.cert.read_bytes() + pki.member.key.read_bytes())
        wait_until(lambda: serves(pki.staff), "the new certificate is served")
        assert embed(early) and not serves(pki.root)


def test_bad_files_stop_start_up_before_any_download(program, pki, tmp_path):
    def complaint(*flags):
        command = [program, "serve", "absent/model", *flags]
        environment = clean_environment(TEST_SETTINGS | {"HF_HUB_OFFLINE": "1"})
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE)
        assert result.returncode != 0 and "absent/model" not in result.stderr
        return result.stderr

    def saved(name, content):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    cert, key = pki.server.cert, pki.server.key
    old = certificates.make(
        tmp_path, "old", "-not_before", "20200101000000Z", "-not_after", "20200202000000Z"
    )
    early = certificates.make(
        tmp_path, "early", "-not_before", "20900101000000Z", "-not_after", "20910101000000Z"
    )
    weak = certificates.make(tmp_path, "weak", kind=("-newkey", "rsa:512"))
    certificates.openssl("pkey", "-in", key, "-aes256", "-passout", "pass:word", "-out", tmp_path / "locked")
    certificates.openssl("x509", "-in", cert, "-outform", "DER", "-out", tmp_path / "der")
    for files, words in [
        (Identity(tmp_path / "none", key), "none cannot be read: No such file"),
        (Identity(cert, tmp_path), "cannot be read: Is a directory"),
        (Identity(key, cert), "has a key but no certificate"),
        (Identity(cert, cert), "has a certificate but no key"),
        (Identity(tmp_path / "der", key), "convert DER with"),
        (Identity(saved("cut", cert.read_bytes()[:-90]), key), "is damaged in certificate 2"),
        (Identity(saved("turned", pki.root.cert.read_bytes() + cert.read_bytes()), key), "is out of order"),
        (Identity(cert, pki.member.key), f"is not the key of --tls-cert {cert}"),
        (Identity(cert, tmp_path / "locked"), "is encrypted"),
        (old, "(CN=old) that expired at 2020-02-02"),
        (early, "not valid until 2090-01-01"),
        (weak, "key too small"),
        (Identity("", key), "--tls-cert must be the path of a file"),
    ]:
        assert words in complaint(*files.flags)
    assert "--tls-key is missing" in complaint("--tls-cert", cert)
    assert "--tls-cert is missing" in complaint("--tls-client-ca", cert)
    assert f"--tls-client-ca {old.cert} has" in complaint(*pki.server.flags, "--tls-client-ca", old.cert)
    assert "that this user can read" in complaint("--api-key-file", tmp_path / "none")
    for content in (b"\n", b"first\nsecond\n"):
        message = complaint("--api-key-file", saved("key", content))
        assert "one line of printable ASCII" in message and "second" not in message


@pytest.mark.parametrize(("flags", "warned"), [([], True), (["--api-key", KEY], False)])
def test_listening_beyond_loopback_with_no_key_is_warned_of(program, flags, warned):
    """The model is missing, so the ports close at once."""
    environment = clean_environment(TEST_SETTINGS | {"HF_HUB_OFFLINE": "1"})
    command = [program, "serve", "absent/model", "--host", "0.0.0.0", *flags]
    log = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE).stderr
    assert "gRPC on 0.0.0.0" in log and ("anyone who can reach" in log) == warned
