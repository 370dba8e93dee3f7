# The nvJPEG that ./dev installs in .deps/nvjpeg when the CUDA toolkit has none. It carries a CUDA runtime of
# its own, so it goes with any toolkit.
channels:
  - conda-forge
dependencies:
  - cuda-version=12.8
  - libnvjpeg-dev=12.3.5.92
