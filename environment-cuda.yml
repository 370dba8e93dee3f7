# The CUDA toolkit that ./dev installs in .deps/cuda when the system has none that fits. It is a CUDA 12,
# because drivers from 525 on can run that, while CUDA 13 needs 580.
channels:
  - conda-forge
dependencies:
  - cuda-version=12.8
  - cuda-cudart-dev=12.8.90
  - cuda-cudart-static=12.8.90
  - cuda-driver-dev=12.8.90
  - cuda-nvcc-impl=12.8.93
