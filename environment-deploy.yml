# The real tools that tests/deploy checks deploy/ with. ./dev test installs them in .deps/deploy.
channels:
  - conda-forge
dependencies:
  - docker-compose=5.5.1
  - kubernetes-helm=4.2.0
  - prometheus=2.34.0
  - traefik=3.7.1
