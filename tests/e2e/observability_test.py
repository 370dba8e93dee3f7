"""Metrics, logs, health and reflection, read by the standard clients."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families
from serving import PATIENCE, SERVICE, Server, refusal, wait_until

ODD_NAME = "zoë's"


@pytest.fixture(scope="module")
def grpcurl():
    return shutil.which("grpcurl") or pytest.skip("grpcurl is not on PATH; ./dev test provides it")


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=PATIENCE).stdout


def test_health(client):
    def check(service):
        request = health_pb2.HealthCheckRequest(service=service)
        return health_pb2_grpc.HealthStub(client.channel).Check(request, timeout=PATIENCE).status

    assert check("") == check(SERVICE) == health_pb2.HealthCheckResponse.SERVING
    assert refusal(lambda: check("other"))[0] == "NOT_FOUND"


def test_grpcurl_works_through_reflection(server, grpcurl):
    assert {SERVICE, "grpc.health.v1.Health"} <= set(
        output_of(grpcurl, "-plaintext", server.address, "list").split()
    )
    health = output_of(grpcurl, "-plaintext", server.address, "grpc.health.v1.Health/Check")
    assert json.loads(health) == {"status": "SERVING"}
    models = json.loads(output_of(grpcurl, "-plaintext", server.address, f"{SERVICE}/ListModels"))["models"]
    assert [model["tasks"] for model in models] == [["TASK_EMBED"], ["TASK_CLASSIFY"]]
    body = '{"inputs": [{"text": "東京"}]}'
    reply = json.loads(output_of(grpcurl, "-plaintext", "-d", body, server.address, f"{SERVICE}/Tokenize"))
    assert [token["text"] for token in reply["tokenizations"][0]["tokens"]] == ["[CLS]", "東", "京", "[SEP]"]


def run_printed_call(server):
    return json.loads(output_of("sh", "-c", next(line for line in server.lines if SERVICE in line)))


def test_the_printed_call_works_as_printed(server):
    assert len(run_printed_call(server)["embeddings"][0]["values"]) == 384


def test_a_call_is_printed_for_each_task(program, tiny_heads):
    with Server(program, *tiny_heads) as server:
        wait_until(lambda: server.log.count(SERVICE) == 4, "every call is printed")
        replies = [json.loads(output_of("sh", "-c", line)) for line in server.lines if SERVICE in line]
    assert [(reply["model"], list(reply)[1]) for reply in replies] == [
        ("clip", "embeddings"),
        ("reranker", "ranks"),
        ("classifier", "classifications"),
        ("tagger", "taggings"),
    ]


def test_the_printed_call_suits_an_image_model_and_odd_names(program, tiny_vit, tmp_path):
    folder = shutil.copytree(tiny_vit[0], tmp_path / ODD_NAME)
    with Server(program, folder, env={"http_proxy": "http://proxy.invalid"}) as server:
        reply = run_printed_call(server)
        assert "--noproxy" in server.log
    assert reply["model"] == ODD_NAME and len(reply["classifications"][0]["scores"]) == 3


def test_calls_are_counted_and_callers_make_no_labels(program, tiny_bert):
    with Server(program, tiny_bert, "--max-input-tokens", 8) as server, server.client() as client:
        client.embed(["a", "abcdefghijkl"])
        client.embed(["ab"])
        client.call("Tokenize", ["a"])
        refusal(lambda: client.embed([[-1]]))
        refusal(lambda: client.embed(["a"], model="made-up"))

        embed = {"model": "tiny-bert", "method": "embed"}
        assert server.metric("fuseline_calls_total", status="ok", **embed) == 2
        assert server.metric("fuseline_calls_total", status="invalid_argument", **embed) == 1
        assert server.metric("fuseline_calls_total", status="not_found", model="") == 1
        assert server.metric("fuseline_calls_total", method="tokenize") == 1
        assert server.metric("fuseline_inputs_total", **embed) == 3
        assert server.metric("fuseline_truncated_inputs_total", **embed) == 1
        assert (
            server.metric("fuseline_tokens_total", **embed)
            == server.metric("fuseline_batch_tokens_sum")
            == 15
        )
        assert server.metric("fuseline_batch_inputs_sum") == 3
        for stage in ("preprocess", "queue", "compute", "call"):
            assert server.metric(f"fuseline_{stage}_duration_seconds_count", **embed) == 2
            assert server.metric(f"fuseline_{stage}_duration_seconds_sum", **embed) > 0
        busy = server.metric("fuseline_device_busy_seconds_total", device="cpu")
        assert busy == pytest.approx(server.metric("fuseline_batch_duration_seconds_sum"))
        assert server.metric("fuseline_device_memory_bytes") > 0
        assert "made-up" not in server.metrics_text()


def test_kernel_metrics_count_the_work_of_live_tokens(program, tiny_bert):
    with Server(program, tiny_bert) as server, server.client() as client:

        def sampled():
            client.embed([[50] * 100])
            return server.samples("fuseline_kernel_flops_total")

        wait_until(sampled, "a batch is sampled")
        batches = min(count for _, count in server.samples("fuseline_kernel_duration_seconds_count"))
        # Two layers, each with four 128x128 and two 128x256 matrices, and two products in attention.
        flops = 2 * (2 * 100 * (4 * 128 * 128 + 2 * 128 * 256) + 4 * 100 * 100 * 128)
        assert server.metric("fuseline_kernel_flops_total") / batches == pytest.approx(flops, rel=0.05)
        for labels, seconds in server.samples("fuseline_kernel_duration_seconds_sum"):
            assert seconds > 0 and server.metric("fuseline_kernel_bytes_total", **labels) > 0


def test_metrics_follow_the_naming_rules_and_are_documented(program, tiny_t5):
    with Server(program, tiny_t5) as server, server.client() as client:
        wait_until(
            lambda: client.embed(["a"]).size and server.samples("fuseline_kernel_flops_total"), "sampled"
        )
        text = server.metrics_text()
    assert all(family.documentation for family in text_string_to_metric_families(text))
    kinds = dict(re.findall(r"^# TYPE (\w+) (\w+)$", text, re.MULTILINE))
    manual = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text()
    # Only a model in 8 bits has those of a plan, which precision_test.py holds to the manual.
    assert set(kinds) == set(re.findall(r"^\| `(?!fuseline_plan_)(\w+_\w+)`", manual, re.MULTILINE))
    for name, kind in kinds.items():
        assert name.startswith(("fuseline_", "process_", "exposer_"))
        assert name.endswith("_total") == (kind == "counter")


def test_json_logs_are_json_throughout_and_hold_no_input(program, tiny_bert):
    with (
        Server(program, tiny_bert, "--log-format=json", "--log-level=debug") as server,
        server.client() as client,
    ):
        client.embed(["private"])
        refusal(lambda: client.embed(["a"], model="private"))
        refusal(lambda: client.raw("Embed")(client.encode("Embed", ["private#"]).replace(b"#", b"\xff")))
    records = [json.loads(line) for line in server.lines]
    assert all(set(record) == {"time", "level", "message"} for record in records)
    messages = "\n".join(record["message"] for record in records)
    assert re.search(r"fuseline [\d.]+ on cpu \(.+\): .+", messages)
    assert "embed of 1 inputs on tiny-bert: ok" in messages
    assert "private" not in messages
