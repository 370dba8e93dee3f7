"""Which CUDA runtime a build links, on a machine with more than one toolkit."""

import re
from pathlib import Path

import pytest
from builds import settings_of
from serving import run_to_end

ROOT = Path(__file__).resolve().parents[2]


def test_the_runtime_is_the_compiler_s_own(bin_dir, tmp_path):
    ours = settings_of(bin_dir.parent)
    if ours["FUSELINE_CUDA"] != "ON":
        pytest.skip("this build has no CUDA")
    other, build = tmp_path / "other-toolkit", tmp_path / "build"
    other.mkdir()
    for name in ("libcudart.so", "libcudart_static.a"):
        (other / name).touch()
    names = ["CMAKE_MAKE_PROGRAM", "CMAKE_CXX_COMPILER", "CMAKE_CUDA_COMPILER", "hwy_DIR"]
    options = {name: ours[name] for name in names} | {
        "CMAKE_CUDA_HOST_COMPILER": ours["CMAKE_CXX_COMPILER"],
        "CMAKE_LIBRARY_PATH": other,
        "FUSELINE_SERVER": "OFF",
        "FUSELINE_CPU": "OFF",
        "FUSELINE_CUDA": "ON",
    }
    flags = [f"-D{name}={value}" for name, value in options.items()]
    run_to_end(ours["CMAKE_COMMAND"], "-S", ROOT, "-B", build, "-GNinja", *flags)
    (linked,) = set(re.findall(r"/\S+/libcudart_static\.a", (build / "build.ninja").read_text()))
    assert Path(linked).samefile(ours["CUDA_cudart_static_LIBRARY"])
