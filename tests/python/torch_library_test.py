"""The ctypes declarations against the header, and how the library is found."""

import ctypes
import os
import re
import shutil
import subprocess
import sys

import fuseline.torch as ft
import pytest
import torch
from fuseline.torch import _library, _structs
from torch_kernels import ROOT, launches, library_path, normal  # noqa: F401

HEADER = ROOT / "kernels" / "include" / "fuseline_kernels.h"
C_NAMES = {
    ctypes.c_int32: "int32_t",
    ctypes.c_int64: "int64_t",
    ctypes.c_size_t: "size_t",
    ctypes.c_float: "float",
    ctypes.c_char_p: "const char*",
}
TYPE_NAMES = {"FP16": "float16", "BF16": "bfloat16", "FP32": "float32", "FP8": "float8_e4m3fn"}


def c_name(kind):
    if kind is ctypes.c_void_p:
        return "void*"
    if issubclass(kind, ctypes._Pointer):
        return f"const {c_name(kind._type_)}*"
    return C_NAMES.get(kind) or f"Fuseline{kind.__name__}"


def test_the_declarations_are_those_of_the_header():
    code = re.sub(r"/\*.*?\*/", "", HEADER.read_text(), flags=re.DOTALL)
    facts = []
    for body, name in re.findall(r"typedef struct \{(.*?)\} Fuseline(\w+);", code, re.DOTALL):
        struct = getattr(_structs, name)
        fields = [field for kind in reversed(struct.__mro__) for field in vars(kind).get("_fields_", [])]
        assert [field for field, _ in fields] == re.findall(r"(\w+)[,;]", body)
        facts.append(f"sizeof(Fuseline{name}) == {ctypes.sizeof(struct)}")
        for field, kind in fields:
            facts.append(f"offsetof(Fuseline{name}, {field}) == {getattr(struct, field).offset}")
            member = f"((Fuseline{name}*)0)->{field}"
            if kind is ctypes.c_void_p:
                facts.append(f"sizeof(1 ? {member} : (const void*)0) == {ctypes.sizeof(kind)}")
            else:
                facts.append(f"_Generic({member}, {c_name(kind)}: 1, default: 0)")
    assert len(facts) > 100

    assert set(re.findall(r"fuseline_(\w+)\(", code)) == set(_structs.FUNCTIONS)
    for name, (result, arguments) in _structs.FUNCTIONS.items():
        returned = "FuselineStatus" if result is ctypes.c_int else c_name(result)
        pointer = f"{returned} (*)({', '.join(map(c_name, arguments)) or 'void'})"
        facts.append(f"_Generic(&fuseline_{name}, {pointer}: 1, default: 0)")

    for name in set(re.findall(r"FUSELINE_(\w+) =", code)) - {"FAILED"}:
        dtype = getattr(torch, TYPE_NAMES.get(name, name.lower()), None)
        value = _structs.ACTIVATIONS.get(name.lower()) or _structs.TYPES.get(dtype) or getattr(_structs, name)
        facts.append(f"FUSELINE_{name} == {value}")

    source = f'#include "{HEADER}"\n' + "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts)
    command = [os.environ.get("CC", "cc"), "-std=c11", "-pedantic-errors", "-fsyntax-only", "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)


def test_the_client_does_not_import_torch():
    program = "import sys, fuseline; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], cwd=ROOT / "python" / "src", check=True)


def test_the_library_is_found_beside_the_package(monkeypatch, tmp_path):
    monkeypatch.delenv(_library.VARIABLE)
    monkeypatch.setattr(_library, "__file__", str(tmp_path / "_library.py"))
    shutil.copy(library_path(), tmp_path / "libfuseline_kernels.so")
    assert _library._open()._name == str(tmp_path / "libfuseline_kernels.so")


def test_the_library_is_found_by_the_loader(tmp_path):
    shutil.copy(library_path(), tmp_path / "libfuseline_kernels.so.1")
    settings = {name: value for name, value in os.environ.items() if name != _library.VARIABLE}
    settings["LD_LIBRARY_PATH"] = f"{tmp_path}:{settings.get('LD_LIBRARY_PATH', '')}".rstrip(":")
    program = "from fuseline.torch import _library; _library._open(); print(open('/proc/self/maps').read())"
    command = [sys.executable, "-c", program]
    assert str(tmp_path) in subprocess.check_output(
        command, cwd=ROOT / "python" / "src", env=settings, text=True
    )


def test_a_missing_or_wrong_library_is_named(monkeypatch, tmp_path):
    x = normal(8, 8)
    monkeypatch.setenv(_library.VARIABLE, str(tmp_path / "absent.so"))
    with pytest.raises(OSError, match="FUSELINE_KERNELS_LIBRARY names .*absent.so"):
        ft.linear(x, x)
    monkeypatch.setenv(_library.VARIABLE, "libm.so.6")
    with pytest.raises(OSError, match="libm.so.6 has no fuseline_"):
        ft.linear(x, x)
    monkeypatch.setenv(_library.VARIABLE, library_path())
    monkeypatch.setattr(_library.gpus, "takes", lambda runtime: False)
    with pytest.raises(OSError, match="is built for (cuda|hip), but PyTorch"):
        ft.linear(x, x)
    monkeypatch.delenv(_library.VARIABLE)
    monkeypatch.setattr(_library, "NAMES", ["libfuseline_absent.so"])
    with pytest.raises(OSError, match="libfuseline_absent.so.*docs/library.md.*FUSELINE_KERNELS_LIBRARY"):
        ft.linear(x, x)


def test_the_host_s_tensors_are_refused(monkeypatch):
    monkeypatch.setattr(_library, "gpus", _library.Gpus())
    x = normal(8, 8).cpu()
    with pytest.raises(ValueError, match="on one GPU, but they are on cpu"):
        ft.linear(x, x)
    assert ft.optimize(torch.nn.Linear(8, 8).half()).left == {"": "it is on cpu, not a GPU"}
