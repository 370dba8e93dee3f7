# What ./dev lint and ./dev format run. They install it in .deps/lint.
channels:
  - conda-forge
dependencies:
  - clang-22=22.1.0 # Holds the built-in headers that clang-tidy needs.
  - clang-format=22.1.0
  - clang-tools=22.1.0
  - mypy=1.20.0
  - python=3.12
  - ruff=0.16.9
  - shellcheck=0.11.0
