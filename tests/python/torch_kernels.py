"""Runs fuseline.torch on a GPU if PyTorch sees one, and otherwise on the kernels' emulator."""

import functools
import os
from pathlib import Path

import fuseline.torch as ft
import pytest
import torch
from fuseline.torch import _library, _optimize

ROOT = Path(__file__).resolve().parents[2]
HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
each_type = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=["fp16", "bf16"])


class Emulator(_library.Gpus):
    """Its memory is the host's, and it has finished when a call returns."""

    device_type = "cpu"

    def takes(self, runtime):
        return True

    def enqueue(self, device, launch):
        return launch(None)

    def is_capturing(self, device):
        return False

    def mark(self, device):
        return None

    def follow(self, device, mark):
        pass


def library_path():
    programs = Path(os.environ.get("FUSELINE_BIN_DIR") or ROOT / "build" / "bin").resolve()
    built = programs.parent / "lib" / ("libfuseline_kernels.so" if HAS_GPU else "libemulated_kernels.so")
    return os.environ.get("FUSELINE_TEST_KERNELS") or str(built)


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    """Sets the library up for a test, and lists the functions that it then launches."""
    monkeypatch.setenv(_library.VARIABLE, library_path())
    if not HAS_GPU:
        monkeypatch.setattr(_library, "gpus", Emulator())
    names, launch = [], _library.launch
    monkeypatch.setattr(_library, "launch", lambda name, *rest: (launch(name, *rest), names.append(name))[0])
    torch.manual_seed(0)
    torch.compiler.reset()
    yield names
    _library.functions.cache_clear()
    _optimize._build_refusal.cache_clear()


def if_supported(test):
    """Skips where the library itself answers FUSELINE_UNSUPPORTED."""

    @functools.wraps(test)
    def guarded(*args, **kwargs):
        try:
            test(*args, **kwargs)
        except ft.UnsupportedError as error:
            pytest.skip(str(error))

    return guarded


def normal(*shape, dtype=torch.float16, scale=1.0):
    return (scale * torch.randn(shape)).to(DEVICE, dtype)


def unaligned(tensor):
    """The same values, one element into their memory."""
    return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


def among_nans(tensor):
    """The same values in aligned rows, with NaN after each."""
    wide = tensor.new_full((*tensor.shape[:-1], tensor.shape[-1] // 16 * 16 + 32), torch.nan)
    return wide[..., : tensor.shape[-1]].copy_(tensor)


def transposed(tensor):
    """The same values, with columns apart."""
    return tensor.mT.contiguous().mT


LAYOUTS = [torch.clone, unaligned, among_nans, transposed]


def wide(value):
    return value.double() if isinstance(value, torch.Tensor) and value.is_floating_point() else value


def assert_as_close(ours, theirs, exact):
    """Allows twice the error that PyTorch makes in the same type, as the root of its mean square. The worst
    of a few roundings is a matter of luck, so it may be twice PyTorch's and one rounding more."""
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    if ours.numel() == 0:
        return
    own, allowed = (ours - exact).abs(), 2 * (theirs - exact).abs()
    assert own.norm() <= allowed.norm()
    assert own.max() <= allowed.max() + exact.abs().max() * torch.finfo(ours.dtype).eps / 2


def assert_matches(ours, reference, *args, **kwargs):
    """Holds a result to `reference` of the same arguments in fp64."""
    exact = reference(*map(wide, args), **{name: wide(value) for name, value in kwargs.items()})
    assert_as_close(ours, reference(*args, **kwargs), exact)
