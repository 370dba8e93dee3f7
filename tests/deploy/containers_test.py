"""The arguments, variables and probes of the chart, the KServe runtime and Compose, on the built server."""

import json
import os
import re

import certificates
import grpc
import pytest
import yaml
from local_cluster import DEPLOY, fetch, output_of
from mock_hub import Fault, MockHub
from serving import CHANNEL_OPTIONS, PATIENCE, SERVICE, Client, messages, refusal, request

# What Kubernetes gives a pod beside the Services "fuseline", "fuseline-grpc" and "fuseline-metrics".
SERVICE_LINKS = {
    "FUSELINE_PORT": "tcp://127.0.0.1:8000",
    "FUSELINE_PORT_8000_TCP": "tcp://127.0.0.1:8000",
    "FUSELINE_SERVICE_HOST": "127.0.0.1",
    "FUSELINE_SERVICE_PORT": "8000",
    "FUSELINE_GRPC_PORT": "tcp://127.0.0.1:8001",
    "FUSELINE_METRICS_PORT": "tcp://127.0.0.1:8002",
}


@pytest.fixture
def hub(model):
    """It has `model` as "acme/tiny"."""
    with MockHub() as running:
        running.publish("acme/tiny", {path.name: path.read_bytes() for path in model.iterdir()})
        yield running


def width_at(endpoint, **fields):
    with Client(endpoint, **fields) as client:
        return client.embed(["blue door"]).shape[1]


def listing(folder):
    return {path: (path.lstat().st_size, path.lstat().st_mtime_ns) for path in [folder, *folder.rglob("*")]}


def test_a_pod_from_download_to_exit(node, release, hub):
    hub.faults["model.safetensors"] = [Fault(hang_after=1000)]
    rendered = release(models=["acme/tiny"], drain={"delay": 2})
    pod = node.replica(rendered, env={"HF_ENDPOINT": hub.url} | SERVICE_LINKS)
    pod.wait_until(hub.hanging.is_set, "the download began")
    assert pod.probe("startup") and pod.probe("liveness") and not pod.probe("readiness")
    assert "\nfuseline_ready 0\n" in pod.metrics()

    hub.release.set()
    pod.ready()
    assert list(pod.mounts["/data"].rglob("model.safetensors"))
    for service in rendered.all("Service"):
        targets = {port["name"]: pod.endpoint(port["targetPort"]) for port in service["spec"]["ports"]}
        assert all(width_at(targets[name]) == 128 for name in targets.keys() - {"metrics"})
    assert fetch(pod.address, pod.port("http"), "/embed", '{"inputs": "a"}')[0] == 200

    pod.process.terminate()
    pod.wait_until(lambda: not pod.probe("readiness"), "readiness fell")
    assert pod.probe("liveness") and width_at(pod.endpoint("grpc")) == 128
    pod.wait()
    assert all(json.loads(line) for line in pod.log.splitlines())


def test_replicas_start_from_the_jobs_cache_and_leave_it_untouched(node, release, hub):
    hub.token = "hf_reader"
    node.secrets["hub"] = {"token": hub.token + "\n"}
    cache = node.claims["shared"] = node.new_folder()
    rendered = release(
        models=["whole=acme/tiny", {"model": "cut=acme/tiny", "max-input-tokens": 16, "precision": "int8"}],
        cache={"claim": "shared"},
        hubToken={"secret": "hub"},
        env=[{"name": "HF_ENDPOINT", "value": hub.url}],
    )
    node.start(rendered.pod("Job")).wait()
    filled = listing(cache)
    hub.requests.clear()

    for pod in [node.replica(rendered), node.replica(rendered)]:
        assert {"name": "models", "mountPath": "/data", "readOnly": True} in pod.container["volumeMounts"]
        with Client(pod.ready().endpoint("grpc")) as client:
            limits = {name: model.max_input_tokens for name, model in client.models().items()}
        assert limits == {"whole": 512, "cut": 16}
        assert list(pod.mounts["/tmp"].glob("cache/fuseline/plans/*"))
        pod.stop()
    assert listing(cache) == filled and not hub.requests


def test_key_and_certificates_come_from_secrets(node, release, tmp_path):
    server_key, server, client_key, client = (
        path.read_text()
        for made in (certificates.make(tmp_path, "server"), certificates.make(tmp_path, "caller"))
        for path in (made.key, made.cert)
    )
    node.secrets = {
        "key": {"api-key": "open-sesame\n"},
        "tls": {"tls.key": server_key, "tls.crt": server},
        "callers": {"ca.crt": client},
    }
    rendered = release(apiKey={"secret": "key"}, tls={"secret": "tls", "clientCa": {"secret": "callers"}})
    pod = node.replica(rendered).ready()
    assert pod.probe("startup") and pod.probe("liveness") and "\nfuseline_ready 1\n" in pod.metrics()

    def call(key, *identity):
        credentials = grpc.ssl_channel_credentials(*(text.encode() for text in (server, *identity)))
        options = [*CHANNEL_OPTIONS, ("grpc.ssl_target_name_override", "localhost")]
        with grpc.secure_channel(pod.endpoint("grpc"), credentials, options) as channel:
            embed = channel.unary_unary(f"/{SERVICE}/Embed", None, messages().EmbedResponse.FromString)
            body = request("Embed", ["a"]).SerializeToString()
            return embed(body, timeout=PATIENCE, metadata=[("authorization", f"Bearer {key}")])

    assert len(call("open-sesame", client_key, client).embeddings) == 1
    assert refusal(lambda: call("wrong", client_key, client))[0] == "UNAUTHENTICATED"
    assert refusal(lambda: call("open-sesame"))[0] == "UNAVAILABLE"
    pod.stop()


def test_the_kserve_runtime_serves_all_on_one_port(node, model):
    import numpy as np
    import tritonclient.grpc as triton

    service = yaml.safe_load((DEPLOY / "kserve/inference-service.yaml").read_text())
    name, wanted = service["metadata"]["name"], service["spec"]["predictor"]["model"]
    runtime = yaml.safe_load((DEPLOY / "kserve/serving-runtime.yaml").read_text().replace("{{.Name}}", name))
    spec = runtime["spec"]
    assert wanted["runtime"] == runtime["metadata"]["name"]
    assert wanted["protocolVersion"] in spec["protocolVersions"]
    assert wanted["modelFormat"]["name"] in [entry["name"] for entry in spec["supportedModelFormats"]]

    pod = node.start(spec, mounts={"/mnt/models": model}, env=SERVICE_LINKS | {"FUSELINE_DEVICE": "cpu"})
    assert pod.ready().probe("startup") and pod.probe("liveness")
    text = triton.InferInput("text", [1], "BYTES")
    text.set_data_from_numpy(np.array(["blue door"], dtype=object))
    with triton.InferenceServerClient(pod.endpoint("h2c"), channel_args=CHANNEL_OPTIONS) as client:
        assert client.infer(name, [text]).as_numpy("embedding").shape == (1, 128)
    port, path = (spec["annotations"][f"prometheus.kserve.io/{key}"] for key in ("port", "path"))
    assert b'protocol="kserve_grpc"' in fetch(pod.address, int(port), path)[1]


@pytest.fixture
def compose(tool, tmp_path):
    def services(*files, **env):
        arguments = [f"--file={DEPLOY / 'compose' / name}" for name in ("compose.yaml", *files)]
        command = [tool("docker-compose"), *arguments, "config", "--format=json"]
        return json.loads(output_of(*command, env={"HOME": str(tmp_path)} | env))["services"]

    return services


@pytest.mark.parametrize("key", [None, "open-sesame"])
def test_composes_server_starts_where_prometheus_looks(node, compose, hub, key):
    service = compose(FUSELINE_MODELS="acme/tiny", **{"FUSELINE_API_KEY": key} if key else {})["fuseline"]
    scrape = yaml.safe_load((DEPLOY / "compose/prometheus.yml").read_text())["scrape_configs"][0]
    host, metrics_port = scrape["static_configs"][0]["targets"][0].split(":")
    assert host == "fuseline"

    image = {"FUSELINE_HOST": "0.0.0.0", "HUGGINGFACE_HUB_CACHE": "/data"}
    dockerfile = (DEPLOY.parent / "Dockerfile").read_text()
    assert all(f"{name}={value}" in dockerfile for name, value in image.items())
    env = {name: value for name, value in service["environment"].items() if value is not None}
    pod = node.start(
        {"containers": [{"args": service["command"], "volumeMounts": []}]},
        mounts={volume["target"]: node.new_folder() for volume in service["volumes"]},
        env=image | env | {"HF_ENDPOINT": hub.url, "FUSELINE_DEVICE": "cpu"},
    )
    pod.wait_until(
        lambda: b"\nfuseline_ready 1\n" in fetch(pod.address, int(metrics_port), "/metrics")[1], "ready"
    )
    for port in service["ports"]:
        endpoint = f"{pod.address}:{port['target']}"
        if key:
            assert refusal(lambda endpoint=endpoint: width_at(endpoint))[0] == "UNAUTHENTICATED"
        else:
            assert width_at(endpoint) == 128
    pod.stop()


@pytest.mark.parametrize(("files", "target"), [((), "cpu"), (("compose.cuda.yaml",), "cuda")])
def test_compose_names_only_what_exists_and_opens_only_loopback(compose, files, target):
    services = compose(*files)
    build = services["fuseline"]["build"]
    assert (services["fuseline"]["image"], build["target"]) == (f"fuseline:{target}", target)
    assert os.path.samefile(build["context"], DEPLOY.parent)
    assert re.search(rf"^FROM .* AS {target}$", (DEPLOY.parent / "Dockerfile").read_text(), re.MULTILINE)
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service["ports"])
        assert all(os.path.isfile(v["source"]) for v in service["volumes"] if v["type"] == "bind")
