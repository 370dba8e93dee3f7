"""`fuseline bench serve` against a real server, whose metrics say what it was really sent."""

import json
import os
import signal
import socket
import subprocess
import time

import pytest
from sample_images import encoded, half_a_jpeg, picture
from serving import PATIENCE, Server, clean_environment, wait_until


@pytest.fixture(scope="module")
def target(program, tiny_bert, tiny_vit):
    with Server(program, tiny_bert, tiny_vit[0], "--threads", 1) as running:
        yield running


@pytest.fixture
def start(program, target, tmp_path):
    def begin(*flags, address=target.address):
        common = ["--target", address, "--duration", "1", "--warm-up", "0", "--json", tmp_path / "rows.json"]
        return subprocess.Popen(
            [program, "bench", "serve", *map(str, [*common, *flags])],
            env=clean_environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )

    return begin


@pytest.fixture
def rows_of(tmp_path):
    def finish(process):
        output = process.communicate(timeout=PATIENCE)[0]
        assert process.returncode == 0, output
        rows = json.loads((tmp_path / "rows.json").read_text())
        assert len(output.splitlines()) == 2 + len(rows), output
        return rows

    return finish


def complaint(process):
    output = process.communicate(timeout=PATIENCE)[0]
    assert process.returncode in (1, 2), output
    return output


def totals(server, method):
    names = ("call_duration_seconds_count", "inputs_total", "tokens_total")
    return [server.metric(f"fuseline_{name}", method=method) for name in names]


def since(before, server, method):
    return [now - then for now, then in zip(totals(server, method), before)]


@pytest.fixture
def measure(start, rows_of, target):
    """A row, and what the server counted meanwhile. A machine too busy to end a call gets a longer run."""

    def run(method, *flags):
        for seconds in (1, 4, 16):
            before = totals(target, method)
            (row,) = rows_of(start(*flags, "--duration", seconds))
            if row["calls_per_second"] > 0:
                break
        return row, since(before, target, method)

    return run


@pytest.mark.parametrize("tokens", [3, 50, 512])
def test_a_closed_loop_sends_and_counts_what_was_asked(measure, tmp_path, tokens):
    texts = tmp_path / "as Notepad saves it.txt"
    texts.write_bytes("\ufeffZoë's café, 7.1\r\n\r\n\u200b\r\n東京 is far away".encode())
    row, (calls, inputs, served_tokens) = measure(
        "embed", "--texts", texts, "--tokens", tokens, "--inputs", 2, "--concurrency", 3
    )

    assert (inputs, served_tokens) == (2 * calls, 2 * calls * tokens)
    # Left out are a first call that tries the inputs, and the three that were open at the end.
    assert row["calls_per_second"] * row["seconds"] == calls - 4 > 0
    assert (
        row["tokens_per_second"] == tokens * row["inputs_per_second"] == 2 * tokens * row["calls_per_second"]
    )
    assert 0 < row["p50_ms"] <= row["p99_ms"] <= row["max_ms"]
    assert (row["model"], row["method"]) == ("tiny-bert", "fuseline.v1.Inference/Embed")


def test_each_task_gets_its_own_method(program, tiny_heads, start, rows_of, tmp_path):
    (tmp_path / "a.png").write_bytes(encoded(picture(40, 30), "PNG"))
    with Server(program, *tiny_heads, "--threads", 1) as server:
        for model, method, flags, tokens in [
            ("reranker", "Rerank", ["--tokens", 40], 40),
            ("tagger", "Tag", ["--tokens", 40], 40),
            ("clip", "Embed", ["--images", tmp_path], 17),
        ]:
            flags += ["--model", model, "--inputs", 3, "--duration", 0.3]
            (row,) = rows_of(start(*flags, address=server.address))
            calls, inputs, served_tokens = totals(server, method.lower())
            assert (row["method"], row["failed"]) == (f"fuseline.v1.Inference/{method}", 0)
            assert calls > 0 and (inputs, served_tokens) == (3 * calls, 3 * calls * tokens)
            assert row["tokens_per_second"] == pytest.approx(tokens * row["inputs_per_second"])


def test_each_load_is_a_row(start, rows_of):
    rows = rows_of(start("--health", "--concurrency", "1, 70", "--duration", "0.3"))
    assert [(row["concurrency"], row["connections"], row["failed"]) for row in rows] == [
        (1, 1, 0),
        (70, 3, 0),
    ]
    assert all(row["calls_per_second"] > 0 == row["inputs_per_second"] for row in rows)


def test_a_fixed_rate_goes_on_through_a_stall_and_counts_it(start, rows_of, target):
    before = totals(target, "embed")
    process = start("--rate", 20, "--connections", 2, "--duration", 3)
    wait_until(lambda: since(before, target, "embed")[0] >= 2, "the load has begun")
    # With the generator itself stopped, only latencies that run from the planned time can show the stall.
    os.kill(process.pid, signal.SIGSTOP)
    time.sleep(1)
    os.kill(process.pid, signal.SIGCONT)
    (row,) = rows_of(process)
    assert 40 <= since(before, target, "embed")[0] - 1 <= 60
    assert row["max_ms"] >= 950


def test_images_go_to_the_model_that_takes_them(start, measure, tmp_path):
    (tmp_path / "a.JPG").write_bytes(encoded(picture(300, 260), "JPEG"))
    (tmp_path / "b.png").write_bytes(encoded(picture(30, 26), "PNG"))
    (tmp_path / "._a.JPG").write_bytes(b"metadata")
    row, (calls, inputs, _) = measure("classify", "--images", tmp_path, "--inputs", 3)
    assert row["inputs_per_second"] * row["seconds"] == inputs - 6 == 3 * (calls - 2)
    assert row["tokens_per_second"] == 197 * row["inputs_per_second"]

    (tmp_path / "c.jpeg").write_bytes(half_a_jpeg())
    assert "cut short" in complaint(start("--images", tmp_path, "--inputs", 3))
    output = complaint(start("--images", tmp_path, "--concurrency", 3))
    assert "calls failed" in output and "cut short" in output and "3 at once" in output


def test_refusals_are_counted_and_are_no_error(program, tiny_bert, start, rows_of):
    with Server(program, tiny_bert, "--max-queued-inputs", 32) as small:
        (row,) = rows_of(start("--inputs", 20, "--concurrency", 8, address=small.address))
        assert row["refused"] == small.metric("fuseline_calls_total", status="resource_exhausted") > 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--rate 5 --concurrency 2", "do not go together"),
        ("--health --tokens 9", "do not go together"),
        ("--concurrency 1,,2", "--concurrency must be"),
        ("--duration 0", "more than 0"),
        ("--tokens 513", "from 3 to 512"),
        ("--tokens 2", "from 3 to 512"),
        ("--model tiny-vit", "tiny-bert (--texts), tiny-vit (--images)"),
        ("--texts missing.txt", "cannot read --texts"),
        ("--images missing", "cannot list --images"),
        ("--json missing/rows.json", "cannot write --json"),
        ("--device cpu", "does not take --device"),
    ],
)
def test_mistakes_are_named(start, flags, words):
    assert words in complaint(start(*flags.split()))


def test_unusable_text_files_are_named(start, tmp_path):
    path = tmp_path / "texts.txt"
    for contents, words in ((b"\n \n", "no text"), (b"a\ncaf\xe9\n", "line 2"), (b"\x01\n", "no tokens")):
        path.write_bytes(contents)
        assert words in complaint(start("--texts", path, "--tokens", 9))


def test_no_server_is_named(start):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert f"no server answers at {address}" in complaint(start(address=address))


def test_the_engine_is_timed_on_any_batch(program):
    def bench(cases):
        command = [program, "bench", "models", "--device", "cpu", "--cases", cases]
        return subprocess.run(command, env=clean_environment(), capture_output=True, encoding="utf-8")

    lines = bench("minilm-l6 1x3, minilm-l6 2x1").stdout.splitlines()[1:]
    assert [line.split()[1] for line in lines] == ["1x3", "2x1"]
    for bad in ("minilm-l6 2", "minilm-l6 1x513", "vit-base ragged", "gpt 1x1", "minilm-l6 1x3x"):
        assert f'--cases has "{bad}"' in bench(bad).stderr
