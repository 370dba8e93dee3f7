# Configures and builds with the compiler and libraries of .deps/build. Sourced by ./dev.

build=$(absolute "${FUSELINE_BUILD_DIR:-$root/build}")

# Runs a command with that toolchain, and without the flags that another conda environment may have set.
with_toolchain() (
  local prefix=$deps/build
  unset CFLAGS CPPFLAGS CXXFLAGS LDFLAGS NVCC_PREPEND_FLAGS CONDA_PREFIX
  export PATH=$prefix/bin:$PATH CMAKE_PREFIX_PATH=$prefix PKG_CONFIG_PATH=$prefix/lib/pkgconfig
  export CC=$prefix/bin/x86_64-conda-linux-gnu-gcc CXX=$prefix/bin/x86_64-conda-linux-gnu-g++
  export CUDAHOSTCXX=$CXX CCACHE_BASEDIR=$root
  "$@"
)

# CMake starts afresh when the options or the libraries change, so that nothing it found earlier lingers.
run_cmake() {
  local stamp=$build/.fuseline-configuration log=$build/configure.log wanted gpus
  wanted=$(printf '%s\n' "$root" "$@" && environment_stamp build)
  if [[ -f $build/build.ninja && $(cat "$stamp" 2>/dev/null) == "$wanted" ]]; then return 0; fi
  gpus=${cuda_architectures:+CUDA sm_${cuda_architectures//;/, sm_}}${hip_architectures:+HIP ${hip_architectures//;/, }}
  say "configuring $build for the CPU${gpus:+ and for $gpus}"
  rm -f "$stamp"
  if ! with_toolchain cmake --fresh -S "$root" -B "$build" "$@" >"$log" 2>&1; then
    cat "$log" >&2
    die "CMake failed"
  fi
  echo "$wanted" >"$stamp"
}

configure() {
  local nvcc extra options=(-G Ninja -DCMAKE_CXX_COMPILER_LAUNCHER="$deps/build/bin/ccache")
  install_environment build
  if [[ -n $cuda_architectures ]]; then
    if ! nvcc=$(find_system_nvcc); then
      install_environment cuda
      nvcc=$deps/cuda/bin/nvcc
    fi
    options+=(-DFUSELINE_CUDA=ON -DFUSELINE_CUDA_ARCHITECTURES="$cuda_architectures" -DCMAKE_CUDA_COMPILER="$nvcc"
      -DCMAKE_CUDA_COMPILER_LAUNCHER="$deps/build/bin/ccache")
    if ! has_nvjpeg "$nvcc"; then
      install_environment nvjpeg
      options+=(-DFUSELINE_NVJPEG_ROOT="$deps/nvjpeg")
    fi
  elif [[ -n $hip_architectures ]]; then
    options+=(-DFUSELINE_HIP=ON -DFUSELINE_HIP_ARCHITECTURES="$hip_architectures" -DFUSELINE_ROCM_ROOT="$rocm")
  else
    options+=(-DFUSELINE_CUDA=OFF)
  fi
  read -ra extra <<<"${FUSELINE_CMAKE_ARGS:-}"
  locked "$build/.lock" run_cmake "${options[@]}" "${extra[@]}"
}

# One compiler a core, as far as memory allows: one that reads gRPC's headers takes over a gigabyte.
build_jobs() {
  local cores gigabytes limit
  cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
  gigabytes=$(($(sed -n 's/^MemAvailable: *\([0-9]*\).*/\1/p' /proc/meminfo) >> 20))
  limit=$(cat /sys/fs/cgroup/memory.max 2>/dev/null) || true
  if [[ $limit == [0-9]* ]] && ((limit >> 30 < gigabytes)); then gigabytes=$((limit >> 30)); fi
  ((cores <= gigabytes * 2 / 3)) || cores=$((gigabytes * 2 / 3))
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((cores > 0 ? cores : 1))}"
}

run_ninja() { locked "$build/.lock" with_toolchain ninja -C "$build" -j "$(build_jobs)" "$@" >&2; }

build_targets() {
  configure
  run_ninja "$@"
}

# What clang-tidy needs of a build: an up-to-date list of commands, and the headers that protoc writes.
generate_headers() {
  local headers
  run_ninja --quiet build.ninja
  mapfile -t headers < <(with_toolchain ninja -C "$build" -t targets all | sed -n 's/^\([^/].*\.pb\.h\): .*/\1/p')
  ((${#headers[@]} == 0)) || run_ninja --quiet "${headers[@]}"
}
