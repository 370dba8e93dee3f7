# ROCm's device libraries, for the stand-in that .ci/rocm puts together. Debian's do not know gfx942.
channels:
  - conda-forge
dependencies:
  - rocm-device-libs=6.4.3
