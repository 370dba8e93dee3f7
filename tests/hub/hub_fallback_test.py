"""A cache that cannot be written, as the images' /data is when it belongs to another user."""

import os
import subprocess

import huggingface_hub
import huggingface_hub.constants
import pytest
from hub_client import MODEL, NEEDED, files_in

# Root may write anywhere, unless it gives that up.
AS_A_USER = ["setpriv", "--bounding-set", "-dac_override"] if os.geteuid() == 0 else []


@pytest.fixture
def fuseline(client, bin_dir):
    """Runs a command with the cache read-only. The mock's model is fetched, but cannot be loaded."""

    def run(*args, **env):
        client.cache.mkdir(exist_ok=True)
        subprocess.run(["chmod", "-R", "a-w", client.cache], check=True)
        env |= client.env | {"PATH": os.environ["PATH"], "FUSELINE_DEVICE": "cpu", "PORT": "0"}
        command = [*AS_A_USER, bin_dir / "fuseline", *args]
        return subprocess.run(
            command, env=env, cwd=client.home, capture_output=True, text=True, timeout=50
        ).stderr

    return run


def kept_files(hub, client):
    return files_in(client.home / "spare" / client.repo.name / "snapshots" / hub.commit)


def test_downloads_go_to_the_fallback_once_with_a_warning_each_time(hub, client, fuseline):
    for _ in range(2):
        hub.requests.clear()
        log = fuseline("--model-id", MODEL, FUSELINE_FALLBACK_CACHE="spare")
        assert f"cannot write to the cache {client.cache}" in log and f"chown -R {os.getuid()}" in log
        assert kept_files(hub, client) == NEEDED
    assert hub.requests == []


def test_only_what_the_cache_lacks_is_fetched(hub, client, fuseline, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        huggingface_hub.hf_hub_download(MODEL, name, cache_dir=client.cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    fuseline("--model-id", MODEL, "--fallback-cache", "spare")
    assert kept_files(hub, client) == NEEDED
    assert hub.downloads("modules.json") and not hub.downloads("model.safetensors")


def test_a_cached_model_needs_no_fallback(client, fuseline):
    client.fetch().folder()
    assert "cannot write" not in fuseline("--model-id", MODEL, "--fallback-cache", "spare")
    assert not (client.home / "spare").exists()


def test_the_cache_is_named_if_the_fallback_cannot_be_written_either(client, fuseline):
    (client.home / "spare").mkdir(mode=0o555)
    assert f"cannot write {client.cache}/" in fuseline("--model-id", MODEL, "--fallback-cache", "spare")


def test_download_fills_the_cache_itself_or_fails(client, fuseline):
    assert "Permission denied" in fuseline("download", MODEL, FUSELINE_FALLBACK_CACHE="spare")
    assert not (client.home / "spare").exists()
