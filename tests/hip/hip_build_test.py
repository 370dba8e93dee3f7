"""A build with the HIP back end, on a machine that need not have an AMD GPU."""

import collections
import dataclasses
import os
import re
from pathlib import Path

import pytest
from builds import settings_of
from code_objects import MOST_LDS, kernels_of
from serving import MINILM, Server, run_to_end

HERE = Path(__file__).resolve().parent
# Each in fp16 and bf16: tile shapes, head widths, and head widths for queries and for keys.
MATRIX_KERNELS = {"gemm": 2 * 4, "attention": 2 * 6, "gradient": 2 * 3 * 2}

pytestmark = pytest.mark.skipif(
    "FUSELINE_TEST_HIP_BUILD" not in os.environ, reason="FUSELINE_TEST_HIP_BUILD names no build"
)
without_gpu = pytest.mark.skipif(Path("/dev/kfd").exists(), reason="there is an AMD GPU")


@pytest.fixture(scope="module")
def build():
    return Path(os.environ["FUSELINE_TEST_HIP_BUILD"])


@pytest.fixture(scope="module")
def settings(build):
    return settings_of(build)


@pytest.fixture(scope="module")
def llvm(settings):
    return Path(settings["FUSELINE_ROCM_ROOT"], "llvm/bin")


@pytest.fixture(scope="module")
def kernels(build, llvm, tmp_path_factory):
    return list(kernels_of(build / "bin/fuseline", llvm, tmp_path_factory.mktemp("code")))


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx1100"])
def test_matrix_kernels_use_the_matrix_cores_and_fit_them(kernels, target):
    counts, faults = collections.Counter(), {}
    for kernel in kernels:
        if kernel.target == target and (kind := re.search(r"3amd.*\d(\D+)_kernel", kernel.name)):
            counts[kind[1]] += 1
            faults[kernel.name] = kernel.faults()
    assert counts == MATRIX_KERNELS
    assert not {name: found for name, found in faults.items() if found}


def test_a_kernel_that_spills_and_has_no_matrix_instruction_is_found(llvm, tmp_path):
    source, program = tmp_path / "bad.hip", tmp_path / "bad.co"
    source.write_text("""
        __attribute__((global, amdgpu_num_vgpr(16))) void bad(volatile float* data) {
          float held[64];
          for (float& value : held) value = *data;
          for (float value : held) *data = value;
        }
        struct dim3;
        extern "C" int hipLaunchKernel(...), hipConfigureCall(...);
    """)
    flags = ["-O3", "-nogpuinc", "-nogpulib", "--offload-device-only", "--offload-arch=gfx90a,gfx1100"]
    run_to_end(llvm / "clang++", *flags, "-c", source, "-o", program)
    found = list(kernels_of(program, llvm, tmp_path))
    assert [kernel.faults() for kernel in found] == [["spills", "no matrix instruction"]] * 2
    greedy = dataclasses.replace(found[0], notes=found[0].notes | {"group_segment_fixed_size": MOST_LDS + 1})
    assert "too much LDS" in greedy.faults()


@without_gpu
def test_the_server_starts_without_rocm(build):
    program = build / "bin/fuseline"
    assert "hip" not in run_to_end("ldd", program).replace(str(build), "")
    with Server(program, MINILM, "--device=auto") as server, server.client() as client:
        assert client.embed(["blue door"]).shape == (1, 384)
    assert re.search(
        "ROCm (is not installed|shows no GPU)", run_to_end(program, "check", "--device=hip", status=1)
    )


@without_gpu
def test_the_library_installs_and_links_alone(build, settings, tmp_path):
    cmake, prefix, user = settings["CMAKE_COMMAND"], tmp_path / "prefix", tmp_path / "user"
    run_to_end(cmake, "--install", build, "--component", "kernels", "--prefix", prefix)
    compiler = f"-DCMAKE_C_COMPILER={settings['CMAKE_C_COMPILER']}"
    run_to_end(
        cmake, "-S", HERE / "library_user", "-B", user, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", compiler
    )
    run_to_end(cmake, "--build", user)
    invalid, valid = run_to_end(user / "user").splitlines()
    assert re.fullmatch("1: .*columns.*", invalid) and re.fullmatch("3: .*ROCm.*", valid)
    library = prefix / "lib/libfuseline_kernels.so.1"
    needed = re.findall(r"NEEDED.*\[(\w+)", run_to_end(settings["CMAKE_READELF"], "-d", library))
    assert "libc" in needed and set(needed) <= {"libc", "libm", "libdl", "libpthread", "ld"}
    exported = run_to_end(settings["CMAKE_NM"], "-Dj", "--defined-only", library).split()
    declared = re.findall(r" (fuseline_\w+)\(", (prefix / "include/fuseline_kernels.h").read_text())
    assert sorted(exported) == sorted(declared)
