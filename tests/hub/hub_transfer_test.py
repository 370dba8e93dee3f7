"""Downloads over a network that breaks, with credentials, proxies and certificates."""

import contextlib
import os
import pty
import shutil
import ssl
import subprocess

import pytest
from hub_client import MODEL, NEEDED, WEIGHTS, files_in
from mock_hub import Fault, MockHub


def offsets(hub):
    return [request.offset for request in hub.downloads("model.safetensors")]


def test_resumes_after_each_break(hub, client):
    hub.faults["model.safetensors"] = [Fault(cut_after=30_000)] * 8
    assert files_in(client.fetch().folder()) == NEEDED
    assert offsets(hub) == list(range(0, 270_000, 30_000))


def test_resumes_after_a_stall(hub, client):
    hub.faults["model.safetensors"] = [Fault(hang_after=1000)]
    assert files_in(client.fetch(HF_HUB_DOWNLOAD_TIMEOUT="1").folder()) == NEEDED
    assert offsets(hub)[-1] == 1000


def test_copes_with_a_server_that_ignores_ranges(hub, client):
    hub.faults["model.safetensors"] = [Fault(cut_after=1000), Fault(ignore_range=True)]
    assert files_in(client.fetch().folder()) == NEEDED
    assert offsets(hub) == [0, 1000]


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_an_ended_download_is_not_served_and_the_next_resumes_it(hub, client, ending):
    hub.faults["model.safetensors"] = [Fault(hang_after=100_000)]
    process = client.start("--stop-on-input", MODEL)
    client.wait_for_partial(100_000)
    if ending == "kill":
        process.kill()
        client.finish(process)
    else:
        result = client.finish(process, send="x")
        result.error("cancelled")
        assert "Stopped downloading" in result.progress
    assert not (client.repo / "snapshots" / hub.commit / "model.safetensors").exists()
    client.fetch(f"{MODEL}@{hub.commit}", HF_HUB_OFFLINE="1").error("unavailable")
    assert files_in(client.fetch().folder()) == NEEDED
    assert offsets(hub) == [0, 100_000]


@pytest.mark.parametrize(
    ("left", "expected"),
    [(b"junk", [4, 0]), (WEIGHTS + b"x", [0]), (WEIGHTS, [])],
    ids=["bad", "long", "whole"],
)
def test_makes_the_best_of_a_partial_file(hub, client, left, expected):
    client.partial.parent.mkdir(parents=True)
    client.partial.write_bytes(left)
    assert files_in(client.fetch().folder()) == NEEDED
    assert offsets(hub) == expected


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
@pytest.mark.parametrize("longer", [False, True])
def test_wrong_content_never_enters_the_cache(hub, client, name, longer):
    hub.faults[name] = [Fault(body=NEEDED[name][::-1] + b"x" * longer)]
    assert f"{name} of {MODEL}" in client.fetch().error("data_loss")
    assert not (client.repo / "snapshots" / hub.commit / name).exists()
    assert files_in(client.fetch().folder()) == NEEDED


def test_a_full_disk_is_named_and_mended(hub, client):
    limit = [shutil.which("bash"), "-c", 'trap "" XFSZ; ulimit -f 100; exec "$@"', "bash"]
    assert "free some space" in client.fetch(prefix=limit).error("resource_exhausted")
    assert files_in(client.fetch().folder()) == NEEDED
    assert offsets(hub) == [0, 102_400]


def test_a_model_larger_than_the_disk_is_refused_at_once(hub, client):
    entry = '{"type": "file", "path": "%s", "size": %d, "oid": "%s"}'
    tree = f"[{entry % ('config.json', 2, 'a' * 40)}, {entry % ('model.safetensors', 10**18, 'b' * 40)}]"
    hub.faults[f"/tree/{hub.commit}"] = [Fault(status=200, body=tree.encode())]
    assert "MB are free" in client.fetch().error("resource_exhausted")
    assert not hub.downloads()


def test_a_cache_that_cannot_be_made_is_named(client):
    (client.home / "file").touch()
    assert f"cannot write {client.home}/file" in client.fetch(HF_HOME=f"{client.home}/file").error(
        "unavailable"
    )


def test_processes_and_threads_fetch_each_file_once(hub, client):
    processes = [client.start("--threads", MODEL) for _ in range(3)]
    for process in processes:
        result = client.finish(process)
        assert result.lines.count("ok") == 4, result.lines
        assert files_in(result.folder()) == NEEDED
    assert len(hub.downloads()) == len(NEEDED)


def test_outlasts_a_busy_hub_but_not_for_ever(hub, client):
    hub.faults["/revision/main"] = [Fault(status=503)] * 5 + [Fault(status=429), Fault(status=502)]
    assert "HTTP 503" in client.fetch().error("unavailable")
    assert len(hub.requests) == 5
    assert files_in(client.fetch().folder()) == NEEDED


def test_names_a_hub_that_is_down_but_not_its_password(client):
    with MockHub() as gone:
        pass
    message = client.fetch(HF_ENDPOINT=gone.url.replace("//", "//me:secret@")).error("unavailable")
    assert gone.url in message and "secret" not in message


def test_a_sign_in_page_is_no_model(hub, client):
    hub.faults["/revision/main"] = [Fault(status=200, body=b"<html>Sign in to the guest network</html>")]
    assert "/revision/main" in client.fetch().error("data_loss")


def test_says_what_is_missing(client):
    assert "set HF_TOKEN if the model is private" in client.fetch("acme/typo").error("not_found")
    assert "HF_TOKEN may read it" in client.fetch("acme/typo", HF_TOKEN="hf_a").error("not_found")
    assert 'no revision "v9"' in client.fetch(f"{MODEL}@v9").error("not_found")
    assert not client.cache.exists()


def test_says_how_to_reach_a_gated_model(hub, client):
    hub.faults["modules.json"] = [Fault(status=401, headers={"X-Error-Code": "GatedRepo"})]
    assert f"ask for access at {hub.url}/{MODEL}" in client.fetch().error("permission_denied")


def test_a_wrong_token_is_named_but_not_shown(hub, client):
    hub.token = "hf_right"
    message = client.fetch(HF_TOKEN="hf_wrong").error("permission_denied")
    assert "check HF_TOKEN" in message and "hf_wrong" not in message


def test_the_token_goes_to_the_hub_and_not_to_its_storage(hub, client):
    hub.token = "hf_right"
    (client.home / "token").write_text("hf_right\r\n")
    with MockHub() as storage:
        storage.commits, storage.refs, hub.storage = hub.commits, hub.refs, storage.url
        storage.faults["model.safetensors"] = [Fault(cut_after=1000)]
        assert files_in(client.fetch().folder()) == NEEDED
    assert [(request.token, request.offset) for request in storage.requests] == [(None, 0), (None, 1000)]


def test_the_token_follows_a_renamed_model_but_not_a_link_to_another_host(hub, client):
    hub.token = "hf_right"
    hub.faults["/revision/main"] = [Fault(status=307, headers={"Location": f"/api/models/{MODEL}"})]
    with MockHub() as other:
        other.commits, other.refs = hub.commits, hub.refs
        link = {"Link": f'<{other.url}/api/models/{MODEL}/tree/main>; rel="next"'}
        hub.faults[f"/tree/{hub.commit}"] = [Fault(status=200, headers=link, body=b"[]")]
        assert files_in(client.fetch(HF_TOKEN="hf_right").folder()) == NEEDED
    assert [request.token for request in other.requests] == [None]


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_uses_the_proxy_unless_told_not_to(hub, client, variable):
    with MockHub() as proxy:  # It answers for any host, as a caching proxy would.
        proxy.commits, proxy.refs = hub.commits, hub.refs
        client.fetch(**{variable: proxy.url}).folder()
        assert proxy.requests and not hub.requests
        proxy.requests.clear()
        client.fetch("--refresh", MODEL, **{variable: proxy.url}, NO_PROXY="127.0.0.1").folder()
        assert hub.requests and not proxy.requests


@pytest.fixture
def private_hub(hub, client):
    """The hub behind a certificate that no system trusts, which is at ca.pem in the client's home."""
    certificate, key = client.home / "ca.pem", client.home / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=hub -days 1"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(["openssl", *request.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with MockHub(tls) as private:
        private.commits, private.refs = hub.commits, hub.refs
        client.env["HF_ENDPOINT"] = private.url
        yield private


@pytest.mark.parametrize(
    "variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR"]
)
def test_trusts_a_private_authority_only_when_told_to(private_hub, client, variable):
    assert "REQUESTS_CA_BUNDLE" in client.fetch().error("unavailable")
    assert private_hub.requests == []
    value = client.home / "ca.pem"
    if variable == "SSL_CERT_DIR":
        value = client.home / "authorities"
        value.mkdir()
        shutil.copy(client.home / "ca.pem", value)
        subprocess.run(["openssl", "rehash", value], check=True, capture_output=True)
    assert files_in(client.fetch(**{variable: str(value)}).folder()) == NEEDED


def test_never_drops_from_https_to_http(hub, private_hub, client):
    private_hub.storage = hub.url
    client.fetch(SSL_CERT_FILE=str(client.home / "ca.pem")).error("unavailable")
    assert hub.requests == []


def test_progress_is_plain_lines_in_a_log(client):
    lines = client.fetch().progress.splitlines()
    assert lines[0] == f"Downloading {MODEL}:   0% 0.0/0.3 MB"
    assert lines[-1].startswith(f"Downloaded {MODEL}: 100% 0.3/0.3 MB")


def test_progress_is_a_bar_on_a_terminal(client):
    screen, terminal = pty.openpty()
    client.fetch(stderr=terminal).folder()
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as file:  # The end is an EIO.
        while chunk := file.read(4096):
            shown += chunk
    assert f"\r[{'.' * 30}]   0%" in shown.decode()
    assert f"\r[{'#' * 30}] 100% 0.3/0.3 MB" in shown.decode()
