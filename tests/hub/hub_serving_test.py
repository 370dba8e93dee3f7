"""The whole server while it downloads, after a download went wrong, and on a cache that it cannot write."""

import signal
import subprocess

import numpy as np
import pytest
from bare_bert import write_bare_bert
from hub_client import MODEL, files_in
from mock_hub import Fault
from probes import is_live, is_ready
from sandboxes import set_writable, without_root
from serving import PATIENCE, SERVICE, TEST_SETTINGS, Server, clean_environment, refusal, wait_until
from tei_stubs import Tei

KEPT = 100_000  # Bytes of the weights that arrive before things go wrong.


@pytest.fixture
def program(bin_dir):
    return bin_dir / "fuseline"


@pytest.fixture
def env(hub, client, tmp_path):
    """The hub has a model that runs, and the cache is empty."""
    hub.publish(MODEL, files_in(write_bare_bert(tmp_path / "source")))
    return client.env | {"HF_HUB_CACHE": str(client.cache), "HF_HUB_OFFLINE": "", "no_proxy": "127.0.0.1"}


def run(*command, env):
    return subprocess.run(
        command,
        env=clean_environment(TEST_SETTINGS | env),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        umask=0o022,
    )


def served_vector(program, *flags, **options):
    with Server(program, MODEL, *flags, **options) as server, server.client() as client:
        return client.embed(["a b c"]), server.log


def check_mended(program, hub, env):
    served_vector(program, env=env)
    assert [request.offset for request in hub.downloads("model.safetensors")] == [0, KEPT]


def test_it_is_live_while_it_downloads_and_ready_after(program, hub, env):
    hub.faults["model.safetensors"] = [Fault(hang_after=KEPT)]
    with Server(program, MODEL, env=env, loading=True) as server, server.client() as client:
        assert hub.hanging.wait(PATIENCE)
        assert is_live(server) and not is_ready(server, "embedder")
        tei = Tei(client.channel)
        for call in (
            lambda: client.embed(["a"]),
            client.models,
            lambda: tei.call("Info"),
            lambda: next(tei.stream("EmbedStream", [{"inputs": "a"}])),
        ):
            code, message = refusal(call)
            assert code == "UNAVAILABLE" and "still loading" in message
        replies = [
            server.post(path, {"input": "a"}) for path in ("/embed", "/v1/embeddings", f"/{SERVICE}/Embed")
        ]
        for reply in (*replies, server.get("/info")):
            assert reply.status == 503 and "still loading" in reply.message
        assert server.metric("fuseline_calls_total", status="unavailable", model="") == 5

        hub.release.set()
        wait_until(lambda: "ready:" in server.log, "the model is loaded")
        assert is_live(server) and is_ready(server, "embedder")
        assert client.embed(["a"]).shape == (1, 64)  # On the connection that was refused.


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 0)])
def test_the_next_start_finishes_a_download_that_was_ended(program, hub, client, env, ending, status):
    hub.faults["model.safetensors"] = [Fault(hang_after=KEPT)]
    with Server(
        program, MODEL, "--drain-delay", 10 * PATIENCE, env=env, loading=True, status=status
    ) as server:
        assert hub.hanging.wait(PATIENCE)
        wait_until(
            lambda: [file.stat().st_size for file in client.repo.glob("blobs/*.incomplete")] == [KEPT],
            "a part has come",
        )
        server.process.send_signal(ending)
        server.wait()
    check_mended(program, hub, env)


def test_the_next_start_mends_what_a_full_disk_left(program, hub, env):
    result = run("prlimit", f"--fsize={KEPT}", program, "serve", MODEL, env=env)
    assert result.returncode == 1 and "free some space" in result.stderr
    check_mended(program, hub, env)


def test_replicas_share_caches_that_they_cannot_write(program, hub, client, env, tmp_path):
    plans = tmp_path / "plans"
    int8 = ("--precision", "int8", "--min-cosine", 0.9, "--plan-cache", plans)
    assert run(program, "download", MODEL, env=env).returncode == 0
    assert all(path.stat().st_mode & 0o004 for path in client.cache.rglob("*")), "other users can read it"
    expected, _ = served_vector(program, *int8, env=env)
    replica = without_root()
    try:
        for folder in (client.cache, plans):
            set_writable(folder, False)
        assert run(*replica, "touch", client.cache / "x", env=env).returncode != 0
        assert run(*replica, program, "download", MODEL, env=env).returncode == 0
        hub.requests.clear()
        for offline in ("", "1"):
            vector, log = served_vector(program, *int8, env=env | {"HF_HUB_OFFLINE": offline}, prefix=replica)
            assert "using the cached plan" in log and " warning " not in log
            np.testing.assert_array_equal(vector, expected)
        assert hub.requests == []

        hub.publish("acme/other", files_in(tmp_path / "source"))
        assert (
            "a folder that you can write to" in run(*replica, program, "serve", "acme/other", env=env).stderr
        )
    finally:
        for folder in (client.cache, plans):
            set_writable(folder, True)
