# Fuseline's images; see docs/install.md.
#
#   docker build --target cpu -t fuseline:cpu .
#   docker build --target cuda -t fuseline:cuda .
#   docker build --target rocm -t fuseline:rocm .

# Debian 12, Ubuntu 22.04, or a later one of either.
ARG BASE=debian:12-slim
# May differ, to give the build a mirror's settings or a company's certificates.
ARG BUILD_BASE=${BASE}
# Has ROCm 6 or later in /opt/rocm, and a glibc that is no newer than that of BASE.
ARG ROCM_BASE=rocm/dev-ubuntu-22.04:6.4.3

FROM ${BUILD_BASE} AS source
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl \
 && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .

# Each image holds the archive of ./dev package. The environments and the compiler's cache last between builds.
FROM source AS build-cpu
RUN --mount=type=cache,target=/src/.deps --mount=type=cache,target=/root/.cache/ccache \
    ./dev package cpu && mkdir /out && tar -xf build/fuseline-*.tar.gz -C /out --strip-components=1

FROM source AS build-cuda
RUN --mount=type=cache,target=/src/.deps --mount=type=cache,target=/root/.cache/ccache \
    ./dev package cuda && mkdir /out && tar -xf build/fuseline-*.tar.gz -C /out --strip-components=1

FROM ${ROCM_BASE} AS build-rocm
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/src/.deps --mount=type=cache,target=/root/.cache/ccache \
    ./dev package rocm && mkdir /out && tar -xf build/fuseline-*.tar.gz -C /out --strip-components=1
RUN scripts/rocm_runtime /opt/rocm /rocm

FROM ${BASE} AS runtime
# /data is writable for group 0 too, in which OpenShift runs its random users. scripts/entrypoint explains setpriv.
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates libcap2-bin \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/* \
 && groupadd --gid 10001 fuseline \
 && useradd --uid 10001 --gid 10001 --no-log-init --create-home --shell /usr/sbin/nologin fuseline \
 && install -d -o 10001 -g 0 -m 775 /data \
 && install -D /usr/bin/setpriv /usr/local/libexec/setpriv \
 && setcap cap_net_bind_service=p /usr/local/libexec/setpriv
# Under this name, `fuseline health` finds the server's flags among those of an init too.
COPY --chmod=755 scripts/entrypoint /usr/local/bin/fuseline
# PORT counts only with TEI's flags; `fuseline serve` keeps its own ports.
ENV FUSELINE_HOST=0.0.0.0 \
    PORT=80 \
    HUGGINGFACE_HUB_CACHE=/data \
    XDG_CACHE_HOME=/data/.cache \
    FUSELINE_FALLBACK_CACHE=/tmp/models
LABEL org.opencontainers.image.title=Fuseline \
      org.opencontainers.image.description="An inference server for transformer and vision models" \
      org.opencontainers.image.licenses=Apache-2.0
USER 10001:10001
VOLUME /data
EXPOSE 80 8000 8001 8002
# Failures count only after the start period, which leaves time for a download, or after the first success.
HEALTHCHECK --interval=10s --timeout=10s --start-period=30m CMD ["/opt/fuseline/bin/fuseline", "health"]
ENTRYPOINT ["fuseline"]

# The CUDA runtime is part of the program, and the container's runtime brings the driver; GKE's in /usr/local/nvidia.
# nvJPEG reaches the GPU's JPEG engines through the driver's video libraries.
FROM runtime AS cuda
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility,video \
    NVIDIA_REQUIRE_CUDA="cuda>=12.0" \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
COPY --from=build-cuda /out /opt/fuseline

# The host brings only the kernel's driver, so ROCm's runtime is in the image.
FROM runtime AS rocm
ENV LD_LIBRARY_PATH=/opt/rocm/lib
COPY --from=build-rocm /rocm /opt/rocm
COPY --from=build-rocm /out /opt/fuseline

# The last, and so the default.
FROM runtime AS cpu
COPY --from=build-cpu /out /opt/fuseline
