"""`fuseline --model-id M`: TEI's flags and variables, and the results that they must give."""

import json
import re
import shutil
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from serving import PATIENCE, Server, clean_environment, refusal

# Those of TEI 1.9.
TEI_FLAGS = """model-id revision tokenization-workers dtype served-model-name pooling max-concurrent-requests
    max-batch-tokens max-batch-requests max-client-batch-size auto-truncate default-prompt-name default-prompt
    dense-path hf-api-token hf-token hostname port uds-path huggingface-hub-cache payload-limit api-key
    json-output disable-spans otlp-endpoint otlp-service-name prometheus-port cors-allow-origin"""
# As in a container, with none of our own port variables.
CONTAINER = {"HOSTNAME": "4f9c2e7ab1d0", "PORT": "0", "FUSELINE_GRPC_PORT": "", "FUSELINE_METRICS_PORT": ""}


@pytest.fixture(scope="module")
def start(program):
    return lambda *flags, **variables: Server(program, *flags, command=(), env=CONTAINER | variables)


@pytest.fixture(scope="module")
def complaint(program):
    def run(*flags, **variables):
        environment = clean_environment(CONTAINER | {"FUSELINE_DEVICE": "cpu"} | variables)
        command = [program, *map(str, flags)]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE)
        assert result.returncode in (1, 2), result.stderr
        return result.stderr

    return run


@pytest.fixture(scope="module")
def prompted(tiny_bert, tmp_path_factory):
    """An embedder whose files name a default prompt, and two modes of pooling."""
    folder = shutil.copytree(tiny_bert, tmp_path_factory.mktemp("tei") / "prompted")
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    files = {
        "modules.json": [
            {"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in modules
        ],
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True},
        "config_sentence_transformers.json": {"prompts": {"q": "a b "}, "default_prompt_name": "q"},
    }
    (folder / "1_Pooling").mkdir(exist_ok=True)
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents))
    return folder


def call(server, path, body=None, **headers):
    """The status, the body and the headers."""
    data = None if body is None else json.dumps(body).encode()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        reply = direct.open(urllib.request.Request(server.url + path, data, headers), timeout=PATIENCE)
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        return reply.status, json.loads(reply.read()), reply.headers


def listening_ports(pid):
    sockets = {link.readlink().name for link in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [
        line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()
    ]
    return sorted(int(r[1].split(":")[1], 16) for r in rows if r[3] == "0A" and f"socket:[{r[9]}]" in sockets)


def test_every_flag_of_tei_is_taken_and_in_the_manual(program):
    shown = subprocess.run([program, "--model-id", "x", "--help"], capture_output=True, text=True).stdout
    manual = (Path(__file__).parents[2] / "docs" / "migrating.md").read_text()
    assert set(TEI_FLAGS.split()) <= set(re.findall(r"--([a-z-]+)", shown))
    assert set(TEI_FLAGS.split()) <= set(re.findall(r"`--([a-z-]+)`", manual))


def test_variables_alone_start_one_port_for_http_and_grpc(start, prompted):
    variables = {
        "MODEL_ID": str(prompted),
        "PROMETHEUS_PORT": "tcp://127.0.0.1:9090",
        "MAX_BATCH_TOKENS": "40",
    }
    with start(**variables) as server, server.client() as client:
        assert server.url == f"http://{server.address}" and server.address.startswith("127.0.0.1:")
        assert listening_ports(server.pid) == [int(server.address.split(":")[1])]
        assert "--hostname 0.0.0.0" in server.log

        _, info, headers = call(server, "/info", Origin="https://example.com")
        assert (info["served_model_name"], info["max_input_length"]) == (str(prompted), 40)
        assert info["model_type"] == {"embedding": {"pooling": "mean"}}
        assert headers["Access-Control-Allow-Origin"] == "*"
        _, vectors, headers = call(server, "/embed", {"inputs": "c", "normalize": False})
        assert headers["x-compute-tokens"] == "3"  # No prompt.
        np.testing.assert_array_equal(np.float32(vectors), client.embed(["c"]))
        assert server.metric("fuseline_inputs_total") == 2


def test_flags_are_honoured_or_warned_of(start, prompted):
    idle = [
        "tokenization-workers",
        "max-concurrent-requests",
        "max-batch-requests",
        "uds-path",
        "otlp-endpoint",
    ]
    idle += ["otlp-service-name", "revision", "dense-path"]
    flags = [
        "--model-id",
        prompted,
        "-p",
        0,
        "--prometheus-port",
        0,
        "--hostname",
        "127.0.0.2",
        "--json-output",
    ]
    flags += ["--auto-truncate", "false", "--dtype", "float32", "--pooling", "last-token", "--disable-spans"]
    flags += ["--served-model-name", "search", "--max-client-batch-size", 2, "--payload-limit", 2000]
    flags += ["--cors-allow-origin", "https://a.example", "--cors-allow-origin", "https://B.example/"]
    flags += [f"--{name}=4" for name in idle]
    with start(*flags, PORT="many", API_KEY="s3cret\n", DEFAULT_PROMPT="d ", LOG_LEVEL="INFO") as server:
        lines = [json.loads(line) for line in server.lines]
        warned = [line["message"].split()[0] for line in lines if line["level"] == "warning"]
        assert sorted(warned) == sorted(f"--{name}" for name in [*idle, "disable-spans"])
        assert "s3cret" not in server.log
        assert server.url.startswith("http://127.0.0.2:") and len(listening_ports(server.pid)) == 2

        def keyed(path, body=None, **headers):
            return call(server, path, body, Authorization="Bearer s3cret", **headers)

        assert call(server, "/embed", {"inputs": "a"})[0] == 401
        with server.client() as client:
            assert refusal(lambda: client.embed(["a"]))[0] == "UNAUTHENTICATED"
        assert keyed("/info")[1]["model_type"] == {"embedding": {"pooling": "last_token"}}
        reply = keyed("/v1/embeddings", {"input": "c"})[1]
        assert (reply["model"], reply["usage"]["total_tokens"]) == ("search", 4)  # "d c", and not "dc".
        assert [token["text"] for token in keyed("/tokenize", {"inputs": "c"})[1][0][1:-1]] == ["d", "c"]
        statuses = [keyed("/embed", {"inputs": x})[0] for x in (["a"] * 2, ["a"] * 3, "a " * 600, "a" * 2000)]
        assert statuses == [200, 422, 422, 413]
        for origin, allowed in (
            ("https://a.example", True),
            ("https://b.example", True),
            ("https://c.example", False),
        ):
            assert ("Access-Control-Allow-Origin" in keyed("/info", Origin=origin)[2]) == allowed


def test_a_named_prompt_and_an_address_in_hostname(start, prompted):
    variables = {"HOSTNAME": "127.0.0.2", "FUSELINE_HOST": "127.0.0.3"}
    with start(
        "--model-id", prompted, "--auto-truncate", "--default-prompt-name", "q", **variables
    ) as server:
        assert server.url.startswith("http://127.0.0.2:") and "warning" not in server.log
        assert call(server, "/embed", {"inputs": "c"})[2]["x-compute-tokens"] == "5"
        assert call(server, "/embed", {"inputs": "c " * 600})[0] == 200


def test_pooling_is_chosen_as_in_tei(start, tiny_bert, tiny_heads):
    for flags, expected, warning in [
        ([tiny_heads[0], "--pooling", "mean"], "reranker", "--pooling (POOLING) has no effect"),
        ([tiny_bert], "cls", "its pooling is cls"),
    ]:
        with start("--model-id", *flags) as server:
            assert f'"{expected}"' in json.dumps(call(server, "/info")[1]["model_type"])
            assert warning in server.log


@pytest.mark.parametrize(
    ("flags", "variables", "words"),
    [
        ("--hostname no-such-host.invalid:80", {}, "must be an IP address"),
        ("--dtype float16", {}, "does not compute in fp16"),
        ("--default-prompt-name absent", {}, 'no prompt called "absent"'),
        ("--default-prompt a --default-prompt-name q", {}, "do not go together"),
        ("--auto-truncate maybe", {}, "--auto-truncate must be"),
        ("--cors-allow-origin example.com", {}, "such as https://example.com"),
        ("", {"API_KEY": ""}, "API_KEY must be"),
        ("", {"PORT": "http"}, "PORT must be"),
        ("--frobnicate", {}, "--frobnicate"),
    ],
)
def test_what_cannot_be_honoured_is_refused(complaint, prompted, flags, variables, words):
    assert words in complaint("--model-id", prompted, *flags.split(), **variables)


def test_other_refusals(complaint, prompted, tmp_path):
    assert "--model-id" in complaint("--port", 0)
    assert "clé" not in complaint("--model-id", prompted, "--api-key", "clé")
    dense = shutil.copytree(prompted, tmp_path / "dense")
    modules = json.loads((dense / "modules.json").read_text())
    modules.append({"path": "2_Dense", "type": "sentence_transformers.models.Dense"})
    (dense / "modules.json").write_text(json.dumps(modules))
    assert "--dense-path is 2_Dense_256" in complaint("--model-id", dense, "--dense-path", "2_Dense_256")
    assert "--dense-path" not in complaint("--model-id", dense, "--dense-path", "./2_Dense/")
