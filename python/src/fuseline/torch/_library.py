"""Finds libfuseline_kernels, and calls it on a device's current stream."""

import ctypes
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from . import _structs

VARIABLE = "FUSELINE_KERNELS_LIBRARY"
NAMES = ("libfuseline_kernels.so.1", "libfuseline_kernels.so")


class UnsupportedError(NotImplementedError):
    """The arguments are valid, but this build of the library has no kernel for them on this GPU."""


class Gpus:
    """All that the package asks of PyTorch's GPU runtime, which is named cuda for ROCm too."""

    device_type = "cuda"

    def takes(self, runtime: str) -> bool:
        return runtime == ("hip" if torch.version.hip else "cuda")

    def enqueue(self, device: torch.device, launch: Callable[[int | None], int]) -> int:
        with torch.cuda.device(device):
            return launch(torch.cuda.current_stream().cuda_stream)

    def is_capturing(self, device: torch.device) -> bool:
        with torch.cuda.device(device):
            return torch.cuda.is_current_stream_capturing()

    def mark(self, device: torch.device) -> Any:
        """The end of the work that the current stream has so far."""
        stream = torch.cuda.current_stream(device)
        return stream, stream.record_event()

    def follow(self, device: torch.device, mark: Any) -> None:
        """Makes the current stream, and not the host, wait for a mark."""
        stream = torch.cuda.current_stream(device)
        if stream != mark[0]:
            stream.wait_event(mark[1])


gpus = Gpus()


def _open() -> ctypes.CDLL:
    if named := os.environ.get(VARIABLE):
        try:
            return ctypes.CDLL(os.path.expanduser(named))
        except OSError as error:
            raise OSError(f"{VARIABLE} names {named}, which cannot be loaded: {error}") from None
    beside = [str(path) for name in NAMES if (path := Path(__file__).with_name(name)).exists()]
    failures = []
    for name in beside or NAMES:
        try:
            return ctypes.CDLL(name)
        except OSError as error:
            failures.append(str(error))
    raise OSError(
        f"Fuseline's kernel library cannot be loaded ({failures[0]}). Build it as docs/library.md says. Then "
        f"name the file in {VARIABLE}, copy it into {Path(__file__).parent}, or put it on LD_LIBRARY_PATH."
    )


@functools.cache
def functions() -> dict[str, Any]:
    """The library's functions, without their prefix. It is loaded at first use."""
    library = _open()
    found = {}
    for name, (result, arguments) in _structs.FUNCTIONS.items():
        if not hasattr(library, f"fuseline_{name}"):
            raise OSError(f"{library._name} has no fuseline_{name}: build it from this package's version")
        found[name] = getattr(library, f"fuseline_{name}")
        found[name].restype, found[name].argtypes = result, arguments
    runtime = found["runtime"]().decode()
    if not gpus.takes(runtime):
        raise OSError(f"{library._name} is built for {runtime}, but PyTorch {torch.__version__} is not")
    return found


def last_error() -> str:
    return functions()["last_error"]().decode(errors="replace")


def launch(name: str, device: torch.device, *arguments: Any) -> None:
    function = functions()[name]
    status = gpus.enqueue(device, lambda stream: function(*arguments, stream))
    if status != _structs.OK:
        kinds = {_structs.INVALID_ARGUMENT: ValueError, _structs.UNSUPPORTED: UnsupportedError}
        raise kinds.get(status, RuntimeError)(last_error())
