"""`python -m fuseline embed` against the real server: what it stores, and how it stops and resumes."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import fuseline
import numpy as np
import pytest
from fuseline._bulk.command import main
from numpy.testing import assert_array_equal
from PIL import Image
from serving import PATIENCE, wait_until

TEXTS = [f"the {' '.join(f'{i:b}'.replace('0', 'a').replace('1', 't'))}" for i in range(3000)]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def lines(tmp_path):
    def write(texts):
        (tmp_path / "in.txt").write_text("\n".join(texts))
        return tmp_path / "in.txt"

    return write


@pytest.fixture
def embed(server, out, capsys):
    """Runs the command in this process, and gives what it said."""

    def run(source, *flags, status=0):
        code = main(["embed", str(source), str(out), "--server", server.address, *map(str, flags)])
        said = capsys.readouterr().err
        assert code == status, said
        return said

    return run


@contextlib.contextmanager
def started(source, out, address):
    """The command as a process of its own, once it has added a shard."""
    before = len(list(out.glob("shard-*")))
    flags = ["--server", address, "--model", "bert", "--shard-size", "25", "--batch-size", "4"]
    env = os.environ | {"PYTHONPATH": str(Path(fuseline.__file__).parents[1])}
    command = [sys.executable, "-m", "fuseline", "embed", source, out, *flags, f"--patience={PATIENCE}"]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as job:
        try:
            wait_until(
                lambda: len(list(out.glob("shard-*"))) > before or job.poll() is not None, "it has begun"
            )
            assert job.poll() is None, job.stderr.read()
            yield job
        finally:
            job.kill()


def stored(out, **options):
    shards = list(fuseline.read_shards(out, **options))
    ids = [one for shard in shards for one in shard.ids]
    skipped = [one for shard in shards for one in shard.skipped]
    return ids, np.concatenate([shard.vectors for shard in shards]), skipped


def assert_holds(out, texts, raw, **options):
    ids, vectors, skipped = stored(out, **options)
    assert (ids, skipped) == (list(range(1, len(texts) + 1)), [])
    assert_array_equal(vectors, raw.embed(texts))


def test_bad_records_are_recorded_and_skipped(embed, tmp_path, out, raw):
    (tmp_path / "in.csv").write_text(f"id,text\na,cat\nb,sat\nc,\nd,{'a ' * 99}\ne,the\n")
    flags = ("--model", "bert", "--truncation", "none", "--dtype", "float16", "--dimensions", 8)
    said = embed(tmp_path / "in.csv", *flags, "--shard-size", 2)
    assert "3 vectors" in said and "2 records were skipped" in said
    ids, vectors, skipped = stored(out)
    assert ids == ["a", "b", "e"] and vectors.dtype == np.float16
    assert_array_equal(vectors, raw.embed(["cat", "sat", "the"], dimensions=8).astype(np.float16))
    assert skipped[0] == {"id": "c", "where": "line 4", "error": "it has no text"}
    assert skipped[1]["id"] == "d" and skipped[1]["error"].startswith("it has 101 tokens")


def test_a_folder_of_images(embed, tmp_path, out, raw):
    photos = tmp_path / "photos"
    photos.mkdir()
    (photos / "b.jpg").write_bytes(b"\xff\xd8\xff half")
    assert "no record could be embedded" in embed(photos, status=1)
    shutil.rmtree(out)
    for name, colour in {"A.PNG": "red", "c.jpeg": "blue"}.items():
        Image.new("RGB", (40, 30), colour).save(photos / name)
    embed(photos)
    ids, vectors, skipped = stored(out)
    assert (ids, [one["id"] for one in skipped]) == (["A.PNG", "c.jpeg"], ["b.jpg"])
    assert_array_equal(vectors, raw.embed([(photos / name).read_bytes() for name in ids], model="clip"))
    (photos / "b.jpg").write_bytes(b"\xff\xd8\xff more")
    assert "another input" in embed(photos, status=1)


def test_sparse_vectors_are_stored_as_such(embed, lines, out, raw):
    texts = [*TEXTS[:4], "a " * 99]
    assert "1 are of cut texts" in embed(lines(texts), "--model", "splade", "--shard-size", 3)
    rows = [row.to_dense() for shard in fuseline.read_shards(out) for row in shard.vectors]
    assert_array_equal(rows, raw.embed(texts, model="splade", output="EMBED_OUTPUT_DENSE"))


def test_signals_lose_and_double_nothing(embed, lines, out, server, raw):
    source = lines(TEXTS)
    for stop, status in ((signal.SIGKILL, -9), (signal.SIGTERM, 130), (signal.SIGKILL, -9)):
        with started(source, out, server.address) as job:
            assert "another job is writing" in embed(source, status=1)
            job.send_signal(stop)
            assert job.wait(PATIENCE) == status
    with pytest.raises(fuseline.JobError, match="of 3000 records; finish the job"):
        fuseline.read_shards(out)
    embed(source)
    assert_holds(out, TEXTS, raw)


def test_a_crash_at_any_write_loses_and_doubles_nothing(embed, lines, out, raw, monkeypatch):
    class Crash(BaseException):
        pass

    def crash_at(chosen, count):
        def fsync(_):
            if next(count) == chosen:
                raise Crash

        return fsync

    source = lines(TEXTS[:4])
    for write in range(14):  # Two for job.json, and six for each shard.
        with monkeypatch.context() as patch, pytest.raises(Crash):
            patch.setattr(os, "fsync", crash_at(write, itertools.count()))
            embed(source, "--model", "bert", "--shard-size", 2)
        embed(source, "--model", "bert")
        assert_holds(out, TEXTS[:4], raw)
        shutil.rmtree(out)


def test_it_rides_out_a_restart_but_not_onto_other_weights(serve, checkpoints, lines, out, raw):
    texts = TEXTS * 20  # It is never finished.
    source, first = lines(texts), serve(checkpoints / "bert")
    port = ("--grpc-port", first.address.rsplit(":", 1)[1])
    with contextlib.ExitStack() as stack:
        stack.callback(first.process.kill)
        job = stack.enter_context(started(source, out, first.address))
        first.process.kill()
        first.wait()
        assert any("does not answer" in line for line in job.stderr)
        enough = len(list(out.glob("shard-*"))) + 3
        with serve(checkpoints / "bert", *port):
            wait_until(lambda: len(list(out.glob("shard-*"))) > enough, "the job goes on")
        with serve(f"bert={checkpoints / 'tuned'}", *port):
            assert job.wait(PATIENCE) == 1
        assert "it gives other vectors" in job.stderr.read()
    assert_holds(out, texts[: len(stored(out, partial=True)[0])], raw, partial=True)


def test_it_resumes_only_the_same_job(embed, lines, out, tmp_path, raw):
    source = lines(TEXTS[:6])
    assert "name one of bert, tuned" in embed(source, status=1)
    assert "dimensions is 65" in embed(source, "--model", "bert", "--dimensions", 65, status=1)
    embed(source, "--model", "bert", "--shard-size", 2)
    shutil.rmtree(out / "shard-000002")
    assert "another model (bert): architecture was" in embed(source, "--model", "clip", status=1)
    assert "it gives other vectors" in embed(source, "--model", "tuned", status=1)
    assert "other options: prompt was None and is 'a'" in embed(source, "--prompt", "a", status=1)
    moved = source.rename(tmp_path / "moved.txt")
    assert "another input (in.txt): sha256 was" in embed(lines(TEXTS[:6][::-1]), status=1)
    assert "Embedding 2 of them" in embed(moved)
    assert "Embedding" not in embed(moved)
    assert_holds(out, TEXTS[:6], raw)

    os.truncate(out / "shard-000001/vectors.npy", 200)
    assert "shard-000001 is not as it was written" in embed(moved, status=1)
    shutil.rmtree(out / "shard-000001")
    assert "shard-000001 is missing" in embed(moved, status=1)


def test_an_input_that_changes_under_a_job_stops_it(lines, out, server):
    with started(lines(TEXTS * 20), out, server.address) as job:
        lines(TEXTS[::-1])
        assert job.wait(PATIENCE) == 1 and "changed while the job was reading it" in job.stderr.read()


def test_a_folder_of_other_files_is_left_alone(embed, lines, out):
    out.mkdir()
    (out / "thesis.txt").touch()
    assert "holds other files" in embed(lines(["a"]), status=1)
    assert os.listdir(out) == ["thesis.txt"]


def test_version_1_of_the_format_still_opens(tmp_path):
    """Built from the description in docs/python.md. It must never change."""
    job = {"format": "fuseline-embeddings", "version": 1, "input": {"records": 3}, "added later": 0}
    (tmp_path / "job.json").write_text(json.dumps(job))
    shard = tmp_path / "shard-000000"
    shard.mkdir()
    np.save(shard / "vectors.npy", np.array([[1, 2], [3, 4]], "<f4"))
    (shard / "ids.jsonl").write_text('"caf\\u00e9"\n7\n')
    (shard / "skipped.jsonl").write_text('{"id": null, "where": "line 2", "error": "it has no id"}\n')
    files = {path.name: path.stat().st_size for path in shard.iterdir()}
    summary = {"first": 0, "records": 3, "skipped": 1, "truncated": 0, "dimensions": 2, "files": files}
    (shard / "shard.json").write_text(json.dumps(summary))
    ids, vectors, skipped = stored(tmp_path)
    assert (ids, vectors.tolist(), skipped[0]["where"]) == (["café", 7], [[1, 2], [3, 4]], "line 2")

    (tmp_path / "job.json").write_text(json.dumps(job | {"version": 2}))
    with pytest.raises(fuseline.JobError, match="format version 2, but this package reads 1"):
        fuseline.read_shards(tmp_path)


def test_a_server_with_a_key(serve, checkpoints, embed, lines, monkeypatch):
    monkeypatch.delenv("FUSELINE_API_KEY", raising=False)
    with serve(checkpoints / "bert", "--api-key", "sesame") as guarded:
        assert "set FUSELINE_API_KEY" in embed(lines(TEXTS[:3]), "--server", guarded.address, status=1)
        monkeypatch.setenv("FUSELINE_API_KEY", "sesame\n")
        assert "3 vectors" in embed(lines(TEXTS[:3]), "--server", guarded.address)
        with (
            fuseline.Client(guarded.address, api_key="other") as client,
            pytest.raises(fuseline.Error) as why,
        ):
            client.models()
        assert why.value.code == "UNAUTHENTICATED"


def test_another_8_bit_plan_is_another_model(serve, checkpoints, embed, lines):
    model = (checkpoints / "bert", "--precision", "int8", "--max-input-tokens", 32)
    source = lines(TEXTS[:50])
    with serve(*model) as first, serve(*model, "--calibration", source) as second:
        for _ in range(2):
            embed(source, "--server", first.address, "--model", "bert")
        assert "plan was" in embed(source, "--server", second.address, "--model", "bert", status=1)
