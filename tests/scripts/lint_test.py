"""The project's own two checks: includes against the layers, and how clang-tidy is run."""

import json
import os
import re
import shutil
from pathlib import Path

import layers
import pytest
import tidy


@pytest.mark.parametrize(
    ("path", "header", "allowed"),
    [
        ("engine/a.cc", '"kernels/include/pass.h"', True),
        ("engine/a.cc", '"kernels/cpu/backend.h"', False),
        ("models/a.cc", '"../kernels/arena_plan.h"', False),
        ("kernels/cuda/sm90/a.cu", "<cuda_fp16.h>", True),
        ("kernels/cpu/a.cc", '"kernels/include/pass.h"', True),
        ("kernels/include/a.h", "<cuda_runtime.h>", False),
        ("kernels/include/a.h", '"kernels/arena_plan.h"', False),
        ("bench/a.cc", "<oneapi/dnnl/dnnl.hpp>", False),
        ("hub/a.cc", "<curl/curl.h>", True),
        ("cli/a.cc", "<curl/curl.h>", False),
        ("engine/a.cc", "<grpcpp/grpcpp.h>", False),
        ("engine/a.cc", '"fuseline/v1/inference.pb.h"', False),
        ("server/a.cc", '"proto/inference.grpc.pb.h"', True),
        ("server/a.cc", '"scheduler/job.h"', False),
        ("base/a.h", '"hub/hub.h"', False),
        ("tests/base/a.cc", '"hub/hub.h"', True),
    ],
)
def test_layers(path, header, allowed):
    problems = list(layers.check(Path(path), f"#include <vector>\n  #  include {header}\n"))
    assert [problem.split(" ")[0] for problem in problems] == ([] if allowed else [f"{path}:2:"])


def test_a_new_folder_must_be_given_a_layer():
    assert "in no layer" in next(layers.check(Path("extras/a.cc"), ""))


def test_tidy_checks_again_only_what_changed_or_failed(tmp_path, monkeypatch):
    build, log, source = tmp_path / "build", tmp_path / "log", tmp_path / "base/a.cc"
    unity = build / "Unity/unity_0_cxx.cxx"
    files = dict.fromkeys(tidy.SETTINGS, "") | {
        source: '#include "base/a.h"',
        unity: f'#include "{source}"',
        "base/a.h": '#include "deep.h"',
        "base/deep.h": "",
        "base/other.h": "",
        "build/compile_commands.json": json.dumps([{"file": str(unity), "command": f"true -c {unity}"}]),
        "bin/clang-tidy": f"#!/bin/sh\necho >>{log}\n! grep -q fault {source}",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    (tmp_path / "bin/clang-tidy").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)

    def after_writing(name, content, named=source):
        """Whether the check passed, and how many files it looked at."""
        (tmp_path / name).write_text(content)
        log.write_text("")
        return tidy.run(tmp_path, build, [named]), len(log.read_text())

    assert after_writing("base/other.h", "int a;") == (True, 1)
    assert after_writing("base/other.h", "int b;") == (True, 0)
    assert after_writing("base/deep.h", "int c;") == (True, 1)
    assert after_writing("base/deep.h", "int d;", named=tmp_path / "base/deep.h") == (True, 1)
    assert after_writing(".clang-tidy", "Checks: '*'") == (True, 1)
    assert after_writing(source, "fault") == (False, 1)
    assert after_writing(source, "fault") == (False, 1)


SOUND = '#include "base/a.h"\nusing n::one;\nint NAME() { return one(); }\n'


@pytest.mark.parametrize(
    ("code", "finding"),
    [
        (SOUND, None),
        ("int first() { return 2; }", None),  # A name that its neighbour has too.
        ("int* second() { return 0; }", "1 modernize-use-nullptr"),
        ("int Second();", "1 readability-identifier-naming"),
        ("#include <stddef.h>\n#include <stddef.h>", "2 readability-duplicate-include"),
        ('#include "base/a.h"\nusing n::one;  // The next file uses one.', "2 misc-unused-using-decls"),
        ("namespace n {}\nnamespace m = n;\nint m2(int m);", "2 misc-unused-alias-decls"),
        ('#include "base/b.h"', "1 misc-definitions-in-headers"),
    ],
)
def test_tidy_finds_in_a_group_what_it_finds_in_a_file(tmp_path, monkeypatch, capsys, code, finding):
    root = Path(__file__).resolve().parents[2]
    tools = Path(os.environ.get("FUSELINE_DEPS_DIR") or root / ".deps") / "lint/bin"
    if not (tools / "clang-tidy").exists():
        pytest.skip("clang-tidy is not installed; ./dev lint does that")
    monkeypatch.setenv("PATH", str(tools), prepend=os.pathsep)
    for folder in ("base", "build", "scripts"):
        (tmp_path / folder).mkdir()
    for name in tidy.SETTINGS:
        shutil.copy(root / name, tmp_path / name)
    (tmp_path / "base/a.h").write_text("namespace n { int one(); }")
    (tmp_path / "base/b.h").write_text("int defined_here() { return 1; }")
    sources = [tmp_path / f"base/{name}.cc" for name in "abc"]
    for source, text in zip(sources, [SOUND.replace("NAME", "first"), code, SOUND]):
        source.write_text(text.replace("NAME", f"from_{source.stem}"))
    commands = [{"file": str(source), "command": f"true -I{tmp_path} -c {source}"} for source in sources]
    (tmp_path / "build/compile_commands.json").write_text(json.dumps(commands))

    assert tidy.run(tmp_path, tmp_path / "build", sources) == (finding is None)
    found = re.findall(r"(\w+)\.\w+:(\d+):\d+: error: .*\[([\w-]+)", capsys.readouterr().out)
    assert found == ([("b", *finding.split())] if finding else [])
    assert len(list((tmp_path / "build/tidy-cache").iterdir())) == (2 if finding else 3)
