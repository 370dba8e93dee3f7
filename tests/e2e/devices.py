"""Where the tests of a GPU run. FUSELINE_TEST_DEVICE names the --device; cpu runs them in fp32, on smaller
models."""

import os
from pathlib import Path

import pytest

HAS_NVIDIA_GPU = Path("/dev/nvidiactl").exists()
DEVICE = os.environ.get("FUSELINE_TEST_DEVICE", "cuda")
ON_GPU = DEVICE.startswith("cuda")

_REASON = "there is no NVIDIA GPU: /dev/nvidiactl does not exist"
needs_gpu = pytest.mark.skipif(not HAS_NVIDIA_GPU, reason=_REASON)
needs_device = pytest.mark.skipif(
    not HAS_NVIDIA_GPU and "FUSELINE_TEST_DEVICE" not in os.environ, reason=_REASON
)
