"""Failing devices, too little memory, probes and leaving: what a supervisor relies on."""

import contextlib
import re
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from bare_bert import write_bare_bert
from grpc_health.v1 import health_pb2, health_pb2_grpc
from probes import health_command, is_live, is_ready, serving
from sandboxes import usable, with_cgroup
from serving import (
    PATIENCE,
    TEST_SETTINGS,
    Server,
    check_two_executors,
    clean_environment,
    refusal,
    wait_until,
)
from tei_stubs import Tei

# Token ids that break the device of tests/server/faulty_server.cc.
ERROR_IN_SUBMIT, ERROR_IN_WAIT, STUCK_IN_SUBMIT, STUCK_IN_WAIT, LATE, REFUSED = range(1901, 1907)
MIB = 1 << 20


@pytest.fixture
def faulty(bin_dir):
    return bin_dir / "faulty_server"


def watch(client, service):
    """The statuses after the first, which is SERVING."""
    stream = health_pb2_grpc.HealthStub(client.channel).Watch(
        health_pb2.HealthCheckRequest(service=service), PATIENCE
    )
    statuses = (reply.ServingStatus.Name(reply.status) for reply in stream)
    assert next(statuses) == "SERVING"
    return statuses


def wait_until_taken(server, call):
    def taken():
        return call.done() or server.metric("fuseline_admitted_calls") > server.metric("fuseline_queue_depth")

    wait_until(taken, "a device has the call")


@contextlib.contextmanager
def slow_upload(server):
    """Keeps a failed server there to be asked, since it waits a little for open calls."""
    with contextlib.closing(server.connect()) as connection:
        body = b'{"inputs": "a"}'
        connection.request("POST", "/embed", headers={"Content-Length": len(body), "Expect": "100-continue"})
        connection.sock.recv(1, socket.MSG_PEEK)
        yield
        connection.send(body)
        assert connection.getresponse().status == 503


def errors_in(server):
    return re.findall(r"^\S+ error (.*)$", server.log, re.MULTILINE)


@pytest.mark.parametrize("trigger", [ERROR_IN_SUBMIT, ERROR_IN_WAIT])
def test_a_device_error_fails_its_calls_turns_health_off_and_exits(faulty, tiny_bert, trigger):
    with (
        Server(faulty, tiny_bert, "--drain-delay", 10 * PATIENCE, status=1) as server,
        server.client() as client,
    ):
        watches = [watch(client, service) for service in ("", "liveness")]
        assert refusal(lambda: client.embed([[trigger]])) == ("UNAVAILABLE", "the device fell off the bus")
        assert [next(statuses) for statuses in watches] == ["NOT_SERVING"] * 2
        server.wait()
    assert errors_in(server) == ["the device fell off the bus"]


@pytest.mark.parametrize("trigger", [STUCK_IN_SUBMIT, STUCK_IN_WAIT, LATE])
def test_a_stuck_batch_fails_every_call_and_exits(faulty, tiny_bert, trigger):
    with (
        Server(faulty, tiny_bert, "--batch-timeout", 1, status=1) as server,
        server.client() as client,
        ThreadPoolExecutor() as pool,
        slow_upload(server),
    ):
        tei, liveness = Tei(client.channel), watch(client, "liveness")
        tei.call("Embed", inputs="a")
        calls = [client.start("Embed", [[trigger]])]
        wait_until_taken(server, calls[0])
        # These wait behind it, or join it on the device.
        calls += [client.start("Embed", ["a"] * 50) for _ in range(8)]
        by_http = pool.submit(server.post, "/embed", {"inputs": "a"})
        stream = tei.stream("EmbedStream", [{"inputs": "a"}] * 3)

        for code, message in [
            refusal(action) for action in (*(call.result for call in calls), lambda: next(stream))
        ]:
            assert code == "UNAVAILABLE" and "--batch-timeout" in message
            assert f"{TEST_SETTINGS['FUSELINE_DEVICE']} is stuck" in message
        assert by_http.result().status == 503
        assert next(liveness) == "NOT_SERVING"
        assert not is_live(server) and not is_ready(server, "tiny-bert")
    assert len(errors_in(server)) == 1


@pytest.mark.parametrize("trigger", [ERROR_IN_WAIT, LATE])
def test_a_fault_ends_a_stream_of_tokens(faulty, tmp_path, trigger):
    from task_checkpoints import write_generator

    write_generator(tmp_path, vocab_size=2000)
    flags = ("--batch-timeout", 1, "--max-new-tokens", 60_000, "--kv-cache-slots", 2)
    with Server(faulty, tmp_path, *flags, status=1) as server, server.client() as client:
        stream = client.stream(["a"])
        next(stream)
        assert refusal(lambda: client.call("Generate", [[trigger]]))[0] == "UNAVAILABLE"
        assert refusal(lambda: list(stream))[0] == "UNAVAILABLE"
        server.wait()


def test_a_batch_that_sticks_during_a_stop_ends_it(faulty, tiny_bert):
    flags = ("--batch-timeout", 1, "--drain-timeout", 0)
    with Server(faulty, tiny_bert, *flags, status=1) as server, server.client() as client:
        call = client.start("Embed", [[STUCK_IN_WAIT]])
        wait_until_taken(server, call)
        server.process.send_signal(signal.SIGTERM)
        assert call.code().name == "UNAVAILABLE"
        server.wait()


def test_a_stuck_warm_up_is_neither_live_nor_ready(faulty, tiny_bert):
    stuck = {"FAULTY_WARM_UP": "1"}
    with Server(faulty, tiny_bert, "--batch-timeout", 0.1, env=stuck, loading=True, status=1) as server:
        wait_until(lambda: server.get("/livez").status == 503, "the fault is noticed")
        with server.client() as client:
            wait_until(lambda: not serving(client.channel, "liveness"), "gRPC has heard of it")
        assert not is_live(server) and not is_ready(server, "tiny-bert")
        server.wait()
    assert "ready:" not in server.log


def test_neither_a_refused_batch_nor_a_suspended_process_is_a_fault(faulty, tiny_bert):
    with Server(faulty, tiny_bert, "--batch-timeout", 3) as server, server.client() as client:
        assert refusal(lambda: client.embed([[REFUSED]]))[0] == "INTERNAL"
        slow = client.start("Embed", [[LATE]])
        wait_until_taken(server, slow)
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(3.2)
        server.process.send_signal(signal.SIGCONT)
        assert slow.code().name == "OK" and is_ready(server, "tiny-bert")


def test_two_executors_share_a_queue_and_a_fault(faulty, tiny_bert):
    flags = ("--device", "reference:0,0", "--max-batch-tokens", 8)
    with Server(faulty, tiny_bert, *flags, status=1) as server, server.client() as client:
        check_two_executors(server, client, "reference", ["a b c", "d e f"] * 20)
        stuck = client.start("Embed", [[STUCK_IN_SUBMIT]])
        wait_until_taken(server, stuck)
        assert client.embed(["the other one serves"]).shape == (1, 128)
        # The stuck one is then not given its minutes.
        assert refusal(lambda: client.embed([[ERROR_IN_WAIT]]))[0] == "UNAVAILABLE"
        assert refusal(stuck.result) == ("UNAVAILABLE", "the device fell off the bus")
        server.wait()


def test_a_leaving_server_serves_but_is_not_ready(program, tiny_bert):
    with (
        Server(program, tiny_bert, "--drain-delay", PATIENCE, status=143) as server,
        server.client() as client,
    ):
        port = urlsplit(server.metrics_url).port
        assert is_live(server) and is_ready(server, "tiny-bert")
        assert health_command(program, FUSELINE_METRICS_PORT=str(port)).returncode == 0
        assert health_command(program, "--http-port", urlsplit(server.url).port).returncode == 0
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: "leaving" in server.log, "the server says so")

        assert is_live(server) and not is_ready(server, "tiny-bert")
        asked = health_command(program, "--metrics-port", port)
        assert asked.returncode == 1 and "the server is stopping" in asked.stdout
        reply = server.post("/embed", {"inputs": "a", "normalize": False})
        assert reply.headers["Connection"] == "close"
        np.testing.assert_array_equal(np.float32(reply.result), client.embed(["a"]))


def test_the_main_thread_sleeps_until_a_signal(server):
    def ticks():
        return sum(map(int, Path(f"/proc/{server.pid}/task/{server.pid}/stat").read_text().split()[13:15]))

    before = ticks()
    time.sleep(0.5)
    assert ticks() <= before + 1


def test_the_delay_is_followed_by_the_drain(program, tiny_bert):
    with Server(program, tiny_bert, "--drain-delay", 0.2) as server:
        pass
    assert re.search(r"leaving: .* 0.2 s\n.*stopping: ", server.log)


def test_health_follows_the_command_line_of_a_containers_server(program, tiny_bert):
    """The first process is an init, as under `docker run --init`. In its own network any port is free."""
    namespaces = ["unshare", "-Urnpf", "--kill-child", "--mount-proc"]
    container = usable([*namespaces, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"])
    script = (
        '"$0" health; "$0" "$@" >&2 & for i in $(seq 600); do "$0" health >&2 && exit; sleep 0.1; done; false'
    )
    command = [
        *container,
        "sh",
        "-c",
        script,
        program,
        "--model-id",
        tiny_bert,
        "--port",
        "80",
        "--device",
        "cpu",
    ]
    result = subprocess.run(
        command, env=clean_environment(), capture_output=True, text=True, timeout=PATIENCE
    )
    assert result.returncode == 0 and "no server answers on 127.0.0.1:80: Connection refused" in result.stdout


def complaint(program, *arguments, prefix=()):
    command = [*prefix, program, "serve", *map(str, arguments)]
    result = subprocess.run(
        command, env=clean_environment(TEST_SETTINGS), capture_output=True, text=True, timeout=PATIENCE
    )
    assert result.returncode == 1, result.stderr
    return result.stderr


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_model_larger_than_the_container_is_refused_with_the_sizes(program, tmp_path, precision):
    limit = with_cgroup(tmp_path, {"memory.max": str(100 * MIB), "memory.current": str(40 * MIB)})
    model = write_bare_bert(tmp_path / "large", inner=1 << 17, hollow=True)
    assert (
        "cannot load large: it needs 96 MiB of memory (64 for weights and 32 for a batch), but only 60 MiB "
        "are free of the 100 MiB that the container's limit allows; free some memory"
    ) in complaint(program, model, "--max-batch-tokens", 64, "--precision", precision, prefix=limit)


def test_a_cache_or_an_image_that_would_not_fit_names_its_flag(program, tiny_t5, tmp_path):
    from task_checkpoints import write_autoencoder

    limit = with_cgroup(tmp_path, {"memory.max": str(100 * MIB)})
    # A slot has 2 * 64 floats for each of 1,024 tokens.
    sizes = ("--max-input-tokens", 512, "--max-new-tokens", 512)
    message = complaint(program, tiny_t5, *sizes, "--kv-cache-slots", 400, prefix=limit)
    assert "its KV cache of 400 slots needs 200 MiB" in message and "lower --kv-cache-slots" in message
    with Server(program, tiny_t5, *sizes, prefix=limit) as server:
        assert server.metric("fuseline_kv_cache_slots") == 50
    write_autoencoder(tmp_path / "vae")
    assert "lower --max-vae-pixels" in complaint(program, tmp_path / "vae", prefix=limit)


def test_a_model_larger_than_the_machine_is_refused_at_once(program, tmp_path):
    model = write_bare_bert(tmp_path / "huge", inner=1 << 22, hollow=True)
    message = complaint(program, model, "--max-batch-tokens", 1 << 20)
    assert re.search(r"cannot load huge: it needs 16\d{6} MiB of memory \(2048 for weights", message)


def test_the_estimate_is_what_a_cpu_takes_and_long_inputs_are_warned_of(program, tmp_path):
    limit = with_cgroup(tmp_path, {"memory.max": str(40 * MIB)})
    model = write_bare_bert(tmp_path / "wide", inner=1 << 15, hollow=True)
    with Server(program, model, "--max-batch-tokens", 64, "--deterministic=false", prefix=limit) as server:
        found = re.search(r"512 tokens would exhaust the memory: it needs (\d+) MiB beside (\d+)", server.log)
        estimate = sum(map(int, found.groups())) * MIB
        assert server.metric("fuseline_device_memory_bytes") == pytest.approx(estimate, rel=0.15)


@pytest.mark.parametrize("command", [("serve",), ("--model-id",)])
def test_the_variables_of_kubernetes_services_change_nothing(program, tiny_bert, tmp_path, command):
    variables, address = {"HOSTNAME": "fuseline-5d9f7c-x2x4k"}, "127.0.0.9"
    for service in ("", "_GRPC", "_HTTP", "_METRICS", "_API", "_MODELS", "_TLS", "_CONFIG"):
        own = {"SERVICE_HOST": address, "SERVICE_PORT": "8001", "SERVICE_PORT_GRPC": "8001"}
        own |= dict.fromkeys(("PORT", "PORT_8001_TCP"), f"tcp://{address}:8001")
        own |= {"PORT_8001_TCP_PROTO": "tcp", "PORT_8001_TCP_PORT": "8001", "PORT_8001_TCP_ADDR": address}
        variables |= {
            f"{prefix}{service}_{name}": value
            for name, value in own.items()
            for prefix in ("FUSELINE", "PROMETHEUS")
        }
    # These stand for the defaults, which a test may not take. A flag would keep its variable from being read.
    config = tmp_path / "ports.json"
    config.write_text('{"http-port": 0, "grpc-port": 0, "metrics-port": 0}')
    with Server(program, tiny_bert, "--config", config, command=command, env=variables) as server:
        assert (
            server.address.startswith("127.0.0.1:") and server.post("/embed", {"inputs": "a"}).status == 200
        )
    assert "ignoring FUSELINE_HTTP_PORT" in server.log
