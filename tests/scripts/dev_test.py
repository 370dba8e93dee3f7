"""What ./dev decides, in a copy of the scripts whose PATH holds only basic and fake tools."""

import hashlib
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BASIC_TOOLS = (
    "bash cat chmod cp cut dirname env flock grep head mkdir mv nproc readlink rm rmdir sed sha256sum "
    "sort tail"
)
DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
H100 = "9.0, 580.65.06, NVIDIA H100 80GB HBM3"
T4 = "7.5, 580.65.06, Tesla T4"

# Every fake logs its call, and fails if $FAILING names it.
PRELUDE = """#!/usr/bin/env bash
echo "${0##*/} $*" >>"$CALLS"
[[ ${FAILING:-} != "${0##*/}" ]] || exit 1
"""
MANAGER = 'mkdir -p "$4/conda-meta" && cp -r "$PACKAGES" "$4/bin"'
SERVER = """
[[ $2 == --help ]] || echo "arguments: $(printf '<%s>' "${@:2}")"
[[ $2 != --help ]] || printf '  %s\n' '--grpc-port UINT [8001]' '--device auto|cpu' '--deterministic   Bits'
"""
PACKAGES = {
    "cmake": 'mkdir -p "$5/bin" && : >"$5/build.ninja" && cp "$PACKAGES/fuseline" "$5/bin"',
    "ninja": "",
    "cpack": "",
    "ctest": "",
    "python": "",
    "fuseline": SERVER,
}


class Machine:
    def __init__(self, folder):
        self.folder = folder
        self.checkout = folder / "checkout"
        self.log = folder / "calls"
        shutil.copytree(ROOT / "scripts", self.checkout / "scripts")
        for file in [ROOT / "dev", *ROOT.glob("environment*.yml")]:
            shutil.copy(file, self.checkout)
        self.edit("scripts/cuda.sh", "/usr/local/cuda", str(folder / "cuda"))
        self.edit("scripts/rocm.sh", "/opt/rocm", str(folder / "rocm"))
        self.fake("uname", "[[ $1 == -s ]] && echo Linux || echo x86_64")
        self.fake("getconf", "echo glibc 2.28")
        self.fake("micromamba", MANAGER)
        for name, body in PACKAGES.items():
            self.fake(name, body, "packages")
        for name in BASIC_TOOLS.split():
            (folder / "bin" / name).symlink_to(shutil.which(name))

    def edit(self, name, pattern, replacement):
        text, count = re.subn(pattern, replacement, (self.checkout / name).read_text())
        assert count > 0
        (self.checkout / name).write_text(text)

    def fake(self, name, body, folder="bin"):
        path = self.folder / folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(PRELUDE + body)
        path.chmod(0o755)
        return path

    def remove(self, name):
        (self.folder / "bin" / name).unlink()

    def add_gpus(self, *rows):
        self.fake("nvidia-smi", "".join(f"echo '{row}'\n" for row in rows))

    def add_nvcc(self, version, folder="bin"):
        return self.fake("nvcc", f"echo 'Cuda compilation tools, release {version}, V{version}.1'", folder)

    def add_rocm(self, major, *targets, folder="rocm"):
        self.fake("rocm_agent_enumerator", f"printf '%s\\n' gfx000 {' '.join(targets)}", f"{folder}/bin")
        self.fake("hip_version.h", f"#define HIP_VERSION_MAJOR {major}\n", f"{folder}/include/hip")

    def dev(self, *args, status=0, **env):
        """Returns all that it printed."""
        self.log.write_text("")
        env |= {"PATH": self.folder / "bin", "CALLS": self.log, "PACKAGES": self.folder / "packages"}
        command = [self.checkout / "dev", *args]
        result = subprocess.run(command, env=env, cwd=self.folder, capture_output=True, text=True, timeout=60)
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr

    def calls(self, name):
        return [line for line in self.log.read_text().splitlines() if line.startswith(f"{name} ")]

    def installed(self):
        return sorted(path.parent.name for path in self.checkout.glob(".deps/*/conda-meta"))


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_serve_installs_and_builds_only_the_server(machine):
    output = machine.dev("serve")
    assert f"arguments: <{DEFAULT_MODEL}>\n" in output
    assert machine.installed() == ["build"]
    assert "-DFUSELINE_CUDA=OFF" in machine.calls("cmake")[0]
    assert [call.split()[-1] for call in machine.calls("ninja")] == ["fuseline"]


@pytest.mark.parametrize(
    ("args", "adds_default"),
    [
        (["--grpc-port", "9000", "--device", "cpu"], True),
        (["--grpc-port=9000", "--deterministic"], True),
        (["--deterministic", "my model"], False),
        (["--grpc-port", "9000", "a/b"], False),
        (["--config", "fuseline.toml"], False),
    ],
)
def test_serve_adds_the_default_model_only_if_none_is_named(machine, args, adds_default):
    expected = [DEFAULT_MODEL] * adds_default + args
    assert f"arguments: {''.join(f'<{arg}>' for arg in expected)}\n" in machine.dev("serve", *args)


def test_installs_and_configures_again_only_after_a_change(machine):
    machine.dev("build")
    machine.edit("environment.yml", "# Tools", "# Programs")
    machine.dev("build")
    assert not machine.calls("micromamba") and not machine.calls("cmake")
    machine.edit("environment.yml", "ninja=", "ninja>=")
    machine.dev("build")
    assert machine.calls("micromamba") and machine.calls("cmake")
    machine.checkout = machine.checkout.rename(machine.folder / "moved")
    machine.dev("build")
    assert machine.calls("micromamba") and machine.calls("cmake")


@pytest.mark.parametrize("tool", ["micromamba", "cmake", "ninja"])
def test_a_failed_step_stops_and_is_repeated(machine, tool):
    assert "arguments" not in machine.dev("serve", status=1, FAILING=tool)
    assert "arguments" in machine.dev("serve")
    assert machine.calls(tool)


def test_a_failed_install_shows_the_cause(machine):
    machine.fake("micromamba", "echo 'No CA certificates found'; exit 1")
    assert "No CA certificates found" in machine.dev("build", status=1)


def test_never_removes_a_folder_that_is_no_environment(machine):
    kept = machine.fake("keep", "", "home/build")
    assert "is in the way" in machine.dev("build", status=1, FUSELINE_DEPS_DIR="home")
    assert kept.exists()


@pytest.mark.parametrize("failing", ["", "ctest", "python"])
def test_test_runs_both_suites_and_fails_if_either_does(machine, failing):
    machine.dev("test", status=1 if failing else 0, FAILING=failing)
    assert machine.installed() == ["build", "deploy", "reference"]
    assert machine.calls("ctest") and machine.calls("python -m pytest")


def test_test_stops_if_the_build_or_the_install_beside_it_fails(machine):
    machine.dev("build")
    for failing in ("micromamba", "ninja"):
        machine.dev("test", status=1, FAILING=failing)
        assert machine.calls("micromamba") and machine.calls("ninja") and not machine.calls("ctest")


@pytest.mark.parametrize(("cores", "gpus", "jobs"), [("2", [], 2), ("16", [], 4), ("16", [H100], 1)])
def test_a_few_tests_run_at_once_except_on_a_gpu(machine, cores, gpus, jobs):
    machine.add_gpus(*gpus)
    machine.dev("test", CMAKE_BUILD_PARALLEL_LEVEL=cores)
    assert machine.calls("ctest")[0].endswith(f" -j {jobs}")
    assert f" --numprocesses {jobs} " in machine.calls("python")[0]


@pytest.mark.parametrize("name", ["mamba", "conda"])
def test_uses_the_package_manager_on_path(machine, name):
    machine.remove("micromamba")
    machine.fake(name, MANAGER)
    machine.dev("build")
    assert machine.calls(f"{name} env create")


@pytest.mark.parametrize("downloader", ["curl", "wget"])
def test_fetches_micromamba_and_runs_it_only_with_the_pinned_checksum(machine, downloader):
    machine.remove("micromamba")
    assert "needs curl or wget" in machine.dev("build", status=1)
    release = machine.fake("micromamba", MANAGER, "release")
    machine.fake(downloader, f'cp {release} "${{@: -2:1}}"')
    assert "cannot fetch" in machine.dev("build", status=1, FAILING=downloader)
    assert "does not have the checksum" in machine.dev("build", status=1)
    assert not machine.calls("micromamba") and not list(machine.checkout.glob(".deps/bin/*"))

    machine.edit("scripts/environments.sh", "[0-9a-f]{64}", hashlib.sha256(release.read_bytes()).hexdigest())
    machine.dev("test")
    assert machine.installed() == ["build", "deploy", "reference"]
    (call,) = machine.calls(downloader)
    assert "https://github.com/mamba-org/micromamba-releases/releases/download/" in call


@pytest.mark.parametrize(
    ("tool", "body", "words"),
    [
        ("uname", "echo Darwin", "this is Darwin"),
        ("uname", "[[ $1 == -s ]] && echo Linux || echo aarch64", "this processor is aarch64"),
        ("getconf", "exit 1", "another C library"),
        ("getconf", "echo glibc 2.17", "this system has glibc 2.17"),
    ],
)
def test_an_unsupported_system_stops_at_once(machine, tool, body, words):
    machine.fake(tool, body)
    assert words in machine.dev("serve", status=1)
    assert not (machine.checkout / ".deps").exists()


def test_a_checkout_with_a_space_needs_its_environments_elsewhere(machine):
    machine.checkout = machine.checkout.rename(machine.folder / "my checkout")
    assert "set FUSELINE_DEPS_DIR" in machine.dev("serve", status=1)
    assert "arguments" in machine.dev("serve", FUSELINE_DEPS_DIR="deps")


@pytest.mark.parametrize(
    ("driver", "toolkit", "uses_it"),
    [
        ("580.65.06", "13.0", True),
        ("535.104.05", "12.8", True),
        ("535.104.05", "12.10", True),
        ("570.86.15", "13.0", False),
        ("580.65.06", "12.4", False),
        ("580.65.06", None, False),
    ],
)
def test_takes_the_systems_toolkit_if_the_driver_can_run_it(machine, driver, toolkit, uses_it):
    machine.add_gpus(T4, f"9.0, {driver}, NVIDIA H200")
    system = toolkit and machine.add_nvcc(toolkit)
    machine.dev("serve")
    nvcc = system if uses_it else machine.checkout / ".deps/cuda/bin/nvcc"
    expected = f"-DFUSELINE_CUDA=ON -DFUSELINE_CUDA_ARCHITECTURES=90a -DCMAKE_CUDA_COMPILER={nvcc} "
    assert expected in machine.calls("cmake")[0]
    assert ("cuda" not in machine.installed()) == uses_it


@pytest.mark.parametrize(
    ("capabilities", "architectures"),
    [
        ("8.0", "80"),
        ("8.6 8.7", "86"),
        ("8.9", "89"),
        ("10.0 10.3", "100"),
        ("11.0", "80"),
        ("12.0 12.1", "120"),
        ("12.0 9.0 7.5 8.6 9.0", "86;90a;120"),
    ],
)
def test_serve_builds_only_what_the_gpus_need(machine, capabilities, architectures):
    machine.add_gpus(*(f"{capability}, 580.65.06, NVIDIA GPU" for capability in capabilities.split()))
    machine.dev("serve")
    assert f" -DFUSELINE_CUDA_ARCHITECTURES={architectures} " in machine.calls("cmake")[0]


def test_without_a_gpu_one_architecture_of_each_path_is_built(machine):
    machine.dev("build", FUSELINE_CUDA="on")
    assert " -DFUSELINE_CUDA_ARCHITECTURES=80;90a " in machine.calls("cmake")[0]


@pytest.mark.parametrize(("args", "gpus"), [(["cuda"], []), ([], [H100])])
def test_a_cuda_package_holds_every_architecture_from_the_pinned_toolkit(machine, args, gpus):
    machine.add_gpus(*gpus)
    machine.add_nvcc("13.0")
    machine.dev("package", *args)
    nvcc = machine.checkout / ".deps/cuda/bin/nvcc"
    assert f"_ARCHITECTURES=80;86;89;90a;100;120 -DCMAKE_CUDA_COMPILER={nvcc} " in machine.calls("cmake")[0]
    assert machine.installed() == ["build", "cuda", "nvjpeg"] and machine.calls("cpack")


@pytest.mark.parametrize(("args", "gpus"), [(["cpu"], [H100]), ([], [])])
def test_a_cpu_package_needs_no_toolkit(machine, args, gpus):
    machine.add_gpus(*gpus)
    machine.dev("package", *args)
    assert "-DFUSELINE_CUDA=OFF" in machine.calls("cmake")[0]
    assert machine.installed() == ["build"] and machine.calls("cpack")


def test_package_stops_at_an_unknown_kind_or_a_failed_step(machine):
    assert 'expected cpu, cuda or rocm after package, but got "gpu"' in machine.dev(
        "package", "gpu", status=1
    )
    assert machine.installed() == []
    for tool in ("ninja", "cpack"):
        machine.dev("package", status=1, FAILING=tool)


def test_installs_nvjpeg_only_for_a_toolkit_without_it(machine):
    header = machine.add_nvcc("13.0", "cuda/bin").parents[1] / "include/nvjpeg.h"
    header.parent.mkdir()
    header.touch()
    machine.dev("build", FUSELINE_CUDA="on")
    assert machine.installed() == ["build"]
    header.unlink()
    machine.dev("build", FUSELINE_CUDA="on")
    assert "nvjpeg" in machine.installed()
    assert f"-DFUSELINE_NVJPEG_ROOT={machine.checkout}/.deps/nvjpeg" in machine.calls("cmake")[-1]


def test_looks_past_an_old_toolkit_on_path(machine):
    machine.add_nvcc("11.8")
    nvcc = machine.add_nvcc("13.0", "cuda/bin")
    machine.dev("build", FUSELINE_CUDA="on")
    assert f"-DCMAKE_CUDA_COMPILER={nvcc} " in machine.calls("cmake")[0]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (f"echo '{T4}'", "the Tesla T4 has compute capability 7.5, but the kernels need 8.0"),
        ("echo '9.0, 520.61.05, NVIDIA H100 PCIe'", "the NVIDIA driver is 520.61.05"),
        ("echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18", "version mismatch"),
    ],
)
def test_an_unusable_gpu_stops_serve_unless_the_cpu_is_asked_for(machine, script, words):
    machine.fake("nvidia-smi", script)
    output = machine.dev("serve", status=1)
    assert words in output and "--device cpu" in output
    assert machine.installed() == []
    assert words in machine.dev("build")
    assert "-DFUSELINE_CUDA=OFF" in machine.calls("cmake")[0]
    machine.dev("serve", "--device", "cpu")
    machine.dev("serve", "--device=cpu")
    machine.dev("serve", FUSELINE_DEVICE="cpu")


def test_nvidia_smi_without_a_gpu_is_a_cpu_machine(machine):
    machine.fake("nvidia-smi", "echo 'No devices were found'; exit 6")
    assert "No devices were found" in machine.dev("serve")
    assert "-DFUSELINE_CUDA=OFF" in machine.calls("cmake")[0]


def test_cuda_can_be_turned_off(machine):
    machine.add_gpus(H100)
    machine.dev("build", FUSELINE_CUDA="OFF")
    assert "-DFUSELINE_CUDA=OFF" in machine.calls("cmake")[0]
    assert "expected auto, on or off" in machine.dev("build", status=1, FUSELINE_CUDA="maybe")


def test_an_unknown_command_shows_the_usage(machine):
    assert "Usage: ./dev" in machine.dev("srve", status=2)


@pytest.mark.parametrize(
    ("targets", "built"),
    [
        (["gfx90a", "gfx90a"], "gfx90a"),
        (["gfx1036", "gfx1101"], "gfx1101"),
        (["gfx942:sramecc+:xnack-", "gfx1100"], "gfx1100;gfx942"),
    ],
)
def test_serve_picks_up_rocm(machine, targets, built):
    machine.add_rocm(6, *targets)
    machine.add_gpus(T4)
    machine.dev("serve")
    expected = f"_HIP=ON -DFUSELINE_HIP_ARCHITECTURES={built} -DFUSELINE_ROCM_ROOT={machine.folder}/rocm"
    assert machine.calls("cmake")[0].endswith(expected)
    assert machine.installed() == ["build"]


@pytest.mark.parametrize(
    ("args", "env", "option"),
    [
        ([], {}, "CUDA=ON"),
        (["--device", "hip:1"], {}, "HIP=ON"),
        (["--device=ROCm"], {}, "HIP=ON"),
        (["--device", "cpu"], {}, "CUDA=OFF"),
        ([], {"FUSELINE_CUDA": "off"}, "HIP=ON"),
        ([], {"FUSELINE_HIP": "on"}, "HIP=ON"),
        ([], {"FUSELINE_HIP": "off", "FUSELINE_CUDA": "off"}, "CUDA=OFF"),
    ],
)
def test_with_gpus_of_both_makers_one_is_built(machine, args, env, option):
    machine.add_rocm(7, "gfx942", folder="elsewhere")
    machine.add_gpus(H100)
    machine.dev("serve", *args, ROCM_PATH="elsewhere", **env)
    assert re.findall(r"-DFUSELINE_(\w+=O(?:N|FF))\b", machine.calls("cmake")[0]) == [option]


def test_what_stands_in_the_way_of_hip_is_named(machine):
    assert "has no HIP headers" in machine.dev("serve", "--device=hip", status=1)
    assert "has no HIP headers" in machine.dev("package", "rocm", status=1)
    assert "both on" in machine.dev("build", status=1, FUSELINE_HIP="on", FUSELINE_CUDA="1")
    assert 'but got "yes"' in machine.dev("build", status=1, FUSELINE_HIP="yes")
    machine.add_rocm(6, "gfx1030")
    assert "no GPU that there are kernels for" in machine.dev("serve", "--device=hip", status=1)
    machine.add_rocm(5, "gfx90a")
    assert "the gfx90a needs ROCm 6 or later" in machine.dev("serve", status=1)
    assert machine.installed() == []
    assert "building without HIP" in machine.dev("build")


def test_a_rocm_package_holds_every_target(machine):
    machine.add_rocm(6)
    machine.dev("package", "rocm")
    assert "_ARCHITECTURES=gfx90a;gfx942;gfx1100;gfx1101;gfx1102 " in machine.calls("cmake")[0]
    assert machine.calls("cpack")
