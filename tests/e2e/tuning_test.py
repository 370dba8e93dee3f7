"""`fuseline check`, `fuseline tune` and --tuning as a user meets them. tests/kernels/ plants the faults."""

import functools
import re
from pathlib import Path

import pytest
from devices import needs_gpu
from serving import Server, run_to_end

BUILT_IN = Path(__file__).resolve().parents[2] / "kernels" / "tuning" / "built_in.txt"


@pytest.fixture
def run(program, tmp_path):
    """Runs a command with a cache folder of its own."""
    return functools.partial(run_to_end, program, env={"XDG_CACHE_HOME": str(tmp_path)})


def test_check_reports_the_device_and_the_totals(run):
    report = run("check", "--device", "cpu", "--only", "^small_(bert|vit|bytes_fp8_two_in_three_bert)$")
    assert re.match(r"fuseline +\d+\.\d+\S*\ndevice +.+ \(cpu\)\ncases +3 of \d+\n", report), report
    assert "skipped 1: the device has no fp8" in report
    assert "2 passed, 0 failed, 1 skipped" in report


def test_mistakes(run, tiny_bert, tmp_path):
    assert "matches the name of no case" in run("check", "--only", "nothing", status=1)
    assert "not a regular expression" in run("check", "--only", "(", status=1)
    assert "--device must be" in run("check", "--device", "tpu", status=1)
    assert "must name the file" in run("tune", "--tuning", "none", status=1)
    assert "not a plain file" in run("tune", "--tuning", tmp_path, status=1)
    assert "--precision" in run("tune", "--precision", "int4", status=1)
    for models in ([], [tiny_bert]):
        assert "nothing to tune on cpu" in run("tune", "--device", "cpu", *models, status=1)
    assert not list(tmp_path.glob("**/*.txt"))


def test_a_damaged_file_in_the_usual_place_is_reported_and_the_server_starts(program, tiny_bert, tmp_path):
    file = tmp_path / "fuseline" / "tuning.txt"
    file.parent.mkdir()
    file.write_text("fuseline-tuning 1\n[sm_80 revision=999]\ngemm n=8 1-16 64x64\n[sm_80\n")
    with Server(program, tiny_bert, env={"XDG_CACHE_HOME": str(tmp_path), "FUSELINE_TUNING": ""}) as server:
        assert f"{file}, line 2: this section is stale" in server.log
        assert f"{file}, line 4: expected [ARCHITECTURE" in server.log


def test_the_built_in_entries_are_neither_damaged_nor_stale(run):
    case = ["--device", "cpu", "--cases", "minilm-l6 1x1", "--only", "none"]
    assert "tuning file" not in run("bench", "models", *case, "--tuning", BUILT_IN, status=1)
    assert "No such file" in run("bench", "models", *case, "--tuning", f"{BUILT_IN}.gone", status=1)
    assert "[sm_90 kernels=sm90 multiprocessors=132 " in BUILT_IN.read_text()


@needs_gpu
def test_tuning_a_model_keeps_the_other_entries_and_the_server_reads_them(program, run, tiny_bert, tmp_path):
    file = tmp_path / "fuseline" / "tuning.txt"
    file.parent.mkdir()
    revision = re.search(r"revision=\d+", BUILT_IN.read_text())[0]
    other = f"[sm_75 {revision}]\ngemm n=8  1-16  64x64\n"
    file.write_text(f"fuseline-tuning 1\n{other}noise\n")
    assert "dropped 0 candidates" in run("tune", tiny_bert, "--cuda-kernels=sm80", "--max-batch-tokens=512")
    assert other in file.read_text()
    assert re.search(r"kernels=sm80 .*\ngemm .* 1-\d+  \d+x\d+\n", file.read_text())
    assert "noise" in file.with_suffix(".txt.old").read_text()

    file.write_text(re.sub(r"\d+x\d+\n", "7x7\n", file.read_text()))
    with Server(program, tiny_bert, "--device=cuda", "--cuda-kernels=sm80", "--tuning", file) as server:
        assert "has no candidate 7x7" in server.log
        assert "its kernels match the reference" in server.log
