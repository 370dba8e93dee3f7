"""Flags, variables, the config file, addresses, and the ways in which start-up fails."""

import json
import os
import re
import shutil
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest
from sample_images import encoded, picture
from sandboxes import with_cgroup
from serving import MINILM, PATIENCE, Server, clean_environment, refusal


@pytest.fixture
def run(program):
    def run(*arguments, **variables):
        defaults = {
            "FUSELINE_HTTP_PORT": "0",
            "FUSELINE_GRPC_PORT": "0",
            "FUSELINE_METRICS_PORT": "0",
            "FUSELINE_DEVICE": "cpu",
        }
        environment = clean_environment(defaults | variables)
        command = [program, *map(str, arguments)]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE)

    return run


def complaint(result):
    assert result.returncode in (1, 2), result.stderr
    return result.stderr


def test_version_and_help(run):
    assert re.fullmatch(r"fuseline \d+\.\d+\.\d+\n", run("--version").stdout)
    assert "serve" in complaint(run())
    manual = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    helps = "".join(run(command, "--help").stdout for command in ("serve", "download", "bench"))
    flags = set(re.findall(r"^ +(--[a-z-]+)", helps, re.MULTILINE))
    assert flags == set(re.findall(r"^\| `(--[a-z-]+)", manual, re.MULTILINE))


def test_usual_spellings_are_taken(run, program, tiny_bert, tmp_path):
    assert "--grpc-port" in run("help", "serve").stdout
    assert "no-such-folder" in complaint(run("serve", "--", "./no-such-folder"))
    assert "must be" not in complaint(run("serve", "./no-such-folder", "--device", "GPU"))
    (tmp_path / "my_config.json").write_text('{"max-input-tokens": 9}')
    flags = ("--max_batch_tokens=77", "--config=~/my_config.json")
    with Server(program, tiny_bert, *flags, env={"HOME": str(tmp_path)}) as server, server.client() as client:
        (model,) = client.models().values()
        assert (model.max_batch_tokens, model.max_input_tokens) == (77, 9)
    for level in ("warn", "WARN", "Warn"):
        assert "log-level" not in complaint(run("serve", "./no-such-folder", "--log-level", level))


@pytest.mark.parametrize("host", ["::1", "[::1]", "localhost", "127.0.0.2"])
def test_every_port_answers_on_the_host_and_nowhere_else(program, tiny_bert, host):
    if ":" in host:
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError as error:
            pytest.skip(f"there is no IPv6 loopback: {error}")
    with Server(program, tiny_bert, "--host", host) as server, server.client() as client:
        client.embed(["a"])
        assert server.metric("fuseline_inputs_total") == 1
        assert server.get("/health").status == 200
        for address in (server.address, server.url, server.metrics_url):
            # A listener on all interfaces would have this address too.
            socket.create_server(("127.0.0.3", int(re.findall(r":(\d+)", address)[-1]))).close()


@pytest.mark.parametrize(
    "host", ["", "0", "0x0", "*", "1.2.3", "999.1.1.1", "no such host", "[::1", "::1]:80"]
)
def test_a_nonsense_host_stops_start_up(run, tiny_bert, host):
    assert "--host must be" in complaint(run("serve", tiny_bert, "--host", host))


def test_the_http_port_alone_serves_everything(program, tiny_bert):
    flags = ("--grpc-port", "none", "--metrics-port", "None")
    with Server(program, tiny_bert, *flags) as server, server.client() as client:
        assert (f"http://{server.address}", server.metrics_url) == (server.url, f"{server.url}/metrics")
        client.embed(["a"])
        assert server.metric("fuseline_inputs_total") == 1
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert [direct.open(f"{server.url}/v2/health/{probe}").status for probe in ("live", "ready")] == [
            200
        ] * 2


def test_a_port_in_use_is_an_error(server, run, tiny_bert):
    for flag, address in (
        ("--http-port", server.url),
        ("--grpc-port", server.address),
        ("--metrics-port", server.metrics_url),
    ):
        message = complaint(run("serve", tiny_bert, flag, re.findall(r":(\d+)", address)[-1]))
        assert "in use" in message and flag in message


@pytest.mark.parametrize(
    ("arguments", "variables", "expected"),
    [
        (["--grpc-port", "70000"], {}, '--grpc-port must be a whole number from 0 to 65535, but is "70000"'),
        ([], {"FUSELINE_THREADS": "many"}, "FUSELINE_THREADS must be a whole number"),
        (["--max-queued-bytes", "3 parsecs"], {}, "--max-queued-bytes must be a size"),
        (["--log-level", "loud"], {}, "must be one of debug, info, warning, error"),
        (["--device", "tpu"], {}, "tpu"),
        (["--precision", "fp8"], {}, "fp32"),
        (["--max-input-tokens", "513"], {}, "512"),
        (["--frobnicate"], {}, "--frobnicate"),
        (["--config", "absent.json"], {}, "absent.json"),
    ],
)
def test_a_wrong_setting_is_named(run, tiny_bert, arguments, variables, expected):
    assert expected in complaint(run("serve", tiny_bert, *arguments, **variables))


def test_wrong_models_are_named(run, tiny_bert, tmp_path):
    assert "name a model" in complaint(run("serve"))
    assert "NAME=MODEL" in complaint(run("serve", tiny_bert, tiny_bert))
    damaged = shutil.copytree(tiny_bert, tmp_path / "damaged")
    os.truncate(damaged / "model.safetensors", 100_000)
    assert "model.safetensors" in complaint(run("serve", damaged))
    assert "suite" in complaint(run("bench", "everything"))


def test_a_models_entry_beats_a_flag_beats_a_variable_beats_the_file(program, tiny_bert, tmp_path):
    config = {
        "max-input-tokens": 10,
        "max_batch_tokens": "640",
        "threads": None,
        "models": [f"plain={tiny_bert}", {"model": f"own={tiny_bert}", "max-input-tokens": 40}],
    }
    path = tmp_path / "fuseline.json"
    path.write_text(
        "\ufeff// As an editor on Windows saves it.\n" + json.dumps(config, indent=2), newline="\r\n"
    )

    def limits(*arguments, **variables):
        env = {"FUSELINE_CONFIG": str(path)} | variables
        with Server(program, *arguments, env=env) as server, server.client() as client:
            assert {model.max_batch_tokens for model in client.models().values()} == {640}
            return {name: model.max_input_tokens for name, model in client.models().items()}

    assert limits(FUSELINE_MODELS=f"a={tiny_bert}, own={tiny_bert}") == {"a": 10, "plain": 10, "own": 40}
    assert limits(FUSELINE_MAX_INPUT_TOKENS="20") == {"plain": 20, "own": 40}
    assert limits("--max-input-tokens=30", FUSELINE_MAX_INPUT_TOKENS="20") == {"plain": 30, "own": 40}


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        (b'{\n"host" 1}', "line 2"),
        (b"[]", "expected a JSON object"),
        (b'{"grcp-port": 1}', '"grcp-port" cannot be set here; the keys are models, host, http-port'),
        (b'{"threads": 1.5}', '"threads" must be a whole number'),
        (b'{"log_level": "info", "log-level": "debug"}', "given twice"),
        (b'{"models": [{"model": "a/b", "host": "::1"}]}', 'model a/b: "host" cannot be set here'),
        (b'{"models": [{"precision": "fp32"}]}', "models[0]"),
        ("{}".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_fault_in_the_config_file_is_named(run, tiny_bert, tmp_path, contents, expected):
    (tmp_path / "bad.json").write_bytes(contents)
    message = complaint(run("serve", tiny_bert, "--config", tmp_path / "bad.json"))
    assert "bad.json" in message and expected in message


def test_the_port_variables_of_kubernetes_are_ignored(run, tiny_bert):
    result = run("download", tiny_bert, FUSELINE_GRPC_PORT="tcp://127.0.0.1:8001")
    assert (result.returncode, result.stdout) == (0, f"{tiny_bert}\n")
    message = complaint(run("serve", tiny_bert, "--host=*", FUSELINE_GRPC_PORT="tcp://127.0.0.1:8001"))
    assert "ignoring FUSELINE_GRPC_PORT" in message and "--host must be" in message


def test_size_limits(program, tiny_vit):
    limits = ["--max-message-bytes", "64 KiB", "--max-image-pixels", 100]
    with Server(program, tiny_vit[0], *limits) as server, server.client() as client:
        assert client.logits([encoded(picture(10, 10), "PNG")]).shape == (1, 50)
        assert refusal(lambda: client.logits([encoded(picture(11, 10), "PNG")]))[0] == "INVALID_ARGUMENT"
        assert refusal(lambda: client.logits([bytes(65536)]))[0] == "RESOURCE_EXHAUSTED"


def test_a_downloaded_model_starts_offline(program, run):
    result = run("download", MINILM)
    assert result.returncode == 0, result.stderr
    assert (Path(result.stdout.strip()) / "model.safetensors").is_file()
    with Server(program, f"mini={MINILM}", env={"HF_HUB_OFFLINE": "1"}) as server, server.client() as client:
        assert client.call("Embed", ["dog"], model=MINILM).model == "mini"


@pytest.mark.parametrize("limit", ["affinity", "quota"])
def test_pools_follow_the_limits_on_cpus(program, tiny_bert, tmp_path, limit):
    one_cpu = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    if limit == "quota":
        one_cpu = with_cgroup(tmp_path, {"cpu.max": "150000 100000"})

    def threads(*arguments):
        with Server(program, tiny_bert, *arguments, prefix=one_cpu) as server, server.client() as client:
            client.embed(["a " * 500] * 4)
            names = [path.read_text() for path in Path(f"/proc/{server.pid}/task").glob("*/comm")]
            return sum(name.startswith("tokenise") for name in names)

    assert (threads(), threads("--threads", 3)) == (1, 3)
