"""Holds includes to the table of layers in docs/architecture.md.

The build cannot: the project's root and the one conda prefix show every header to every target.
"""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)

ANYTHING = ("",)

# What a folder may include besides itself. The first folder that holds a file applies.
MAY_USE = {
    "base/": (),
    "proto/": (),
    "kernels/include/": ("base/",),
    "kernels/": ("base/",),
    "hub/": ("base/",),
    "preprocess/": ("base/",),
    "models/": ("base/", "kernels/include/"),
    "quantize/": ("base/", "kernels/include/", "models/"),
    "scheduler/": ("base/",),
    "engine/": ("base/", "kernels/include/", "hub/", "preprocess/", "models/", "quantize/", "scheduler/"),
    "server/": ("base/", "engine/", "proto/"),
    "cli/": ANYTHING,
    "bench/": ANYTHING,
    "tests/": ANYTHING,
}

OUTER = ("server/", "cli/", "bench/", "tests/")

# A library, its headers, and the only folders that may include them.
LIBRARIES = (
    (
        "CUDA",
        r"cuda|cu(blas|dnn|pti)|(cub|cute|cutlass|thrust|nvtx3)/|(mma|nvml|nvrtc|driver_types|vector_types)\.h"
        r"|cooperative_groups",
        ("kernels/",),
    ),
    ("HIP", r"(hip|rocwmma)/", ("kernels/",)),
    ("oneDNN", r"oneapi/|dnnl", ("kernels/",)),
    ("libcurl", r"curl/", ("hub/",)),
    ("gRPC and Protobuf", r"grpc|google/protobuf/|.*\.pb\.h$", ("proto/", *OUTER)),
    ("prometheus-cpp", r"prometheus/", OUTER),
)


def folder_of(path: str) -> str | None:
    return next((folder for folder in MAY_USE if path.startswith(folder)), None)


def objection(path: str, folder: str, header: str) -> str | None:
    if header.startswith(("./", "../")):
        header = posixpath.normpath(posixpath.join(posixpath.dirname(path), header))
    if folder_of(header):
        allowed = (folder, *MAY_USE[folder])
        return None if header.startswith(allowed) else f"{folder} may use only {', '.join(allowed)}"
    for library, headers, folders in LIBRARIES:
        if re.match(headers, header) and folder not in folders:
            public = ", and out of its public headers" if folder == "kernels/include/" else ""
            return f"headers of {library} stay inside {', '.join(folders)}{public}"
    return None


def check(path: Path, source: str) -> Iterator[str]:
    """A message for each include that the file, named from the project's root, may not have."""
    folder = folder_of(path.as_posix())
    if folder is None:
        yield f"{path}:1: error: the file is in no layer; add its folder to scripts/layers.py"
        return
    for match in INCLUDE.finditer(source):
        if reason := objection(path.as_posix(), folder, match[1]):
            line = source.count("\n", 0, match.start()) + 1
            yield f"{path}:{line}: error: includes {match[1]}, but {reason}"
