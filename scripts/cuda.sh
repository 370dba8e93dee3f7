# Decides whether to build the CUDA back end, and with which toolkit. Sourced by ./dev.

all_cuda_architectures='80;86;89;90a;100;120'
cuda_architectures='' # Some of those. Empty for a build without CUDA.
cuda_driver=''        # The driver's version, or empty where there is no GPU to run on.
cuda_toolkit=any      # Or "pinned", to pass over the system's.
gpu_problem=''        # Why a GPU that is present cannot be used.

# The oldest driver that runs programs from a toolkit, by the toolkit's major version.
oldest_driver_for() { if ((${1%%.*} >= 13)); then echo 580; else echo 525; fi; }

# architecture_for CAPABILITY: the kernels that suit it. Those for sm_80 hold PTX, which any later GPU compiles.
architecture_for() {
  case $1 in
    8.6 | 8.7) echo 86 ;;
    8.9) echo 89 ;;
    9.0) echo 90a ;;
    10.*) echo 100 ;;
    12.*) echo 120 ;;
    *) echo 80 ;;
  esac
}

inspect_gpus() {
  has nvidia-smi || return 0
  local answer name capability driver needed=() list
  if ! answer=$(nvidia-smi --query-gpu=compute_cap,driver_version,name --format=csv,noheader 2>&1); then
    # Images for GPU hosts carry nvidia-smi on machines without a GPU too.
    if [[ $answer == *compute_cap* ]]; then
      gpu_problem="the NVIDIA driver is older than $(oldest_driver_for 12)"
    elif [[ $answer == *mismatch* ]]; then
      gpu_problem="the NVIDIA driver does not work (${answer%%$'\n'*})"
    else
      say "building without CUDA, as nvidia-smi finds no GPU: ${answer%%$'\n'*}"
    fi
    return 0
  fi
  while IFS=', ' read -r capability driver name; do
    [[ $capability == [0-9]* ]] || continue
    if ! at_least "$capability" 8.0; then
      gpu_problem="the $name has compute capability $capability, but the kernels need 8.0 (Ampere) or later"
    elif ! at_least "$driver" "$(oldest_driver_for 12)"; then
      gpu_problem="the NVIDIA driver is $driver, but CUDA 12 needs $(oldest_driver_for 12) or later"
    else
      needed+=("$(architecture_for "$capability")")
      cuda_driver=$driver
    fi
  done <<<"$answer"
  [[ -n $cuda_driver ]] || return 0
  list=$(printf '%s\n' "${needed[@]}" | sort -nu)
  cuda_architectures=${list//$'\n'/;} gpu_problem=''
}

# choose_cuda [DEVICE]: see choose_gpu.
choose_cuda() {
  local device=${1:-} wish=${FUSELINE_CUDA:-auto}
  case ${wish,,} in
    off | 0) return 0 ;;
    on | 1)
      inspect_gpus
      cuda_architectures=${cuda_architectures:-80;90a} # Without a GPU, one of each path.
      return 0
      ;;
    auto) ;;
    *) die "expected auto, on or off in FUSELINE_CUDA, but got \"$wish\"" ;;
  esac
  [[ ${device,,} != cpu ]] || return 0
  inspect_gpus
  [[ -n $gpu_problem ]] || return 0
  [[ -z $device ]] || die "$gpu_problem; add --device cpu to serve from the CPU"
  say "building without CUDA: $gpu_problem"
}

# Prints the first nvcc of the system that is recent enough, and whose programs the driver can run.
find_system_nvcc() {
  local nvcc version
  [[ $cuda_toolkit == any ]] || return 1
  for nvcc in "${CUDACXX:-}" "${CUDA_HOME:+$CUDA_HOME/bin/nvcc}" "${CUDA_PATH:+$CUDA_PATH/bin/nvcc}" nvcc \
    /usr/local/cuda/bin/nvcc; do
    nvcc=$(command -v "$nvcc") || continue
    version=$("$nvcc" --version 2>/dev/null | sed -n 's/.*release \([0-9.]*\),.*/\1/p') || true
    if [[ -z $version ]] || ! at_least "$version" 12.8; then
      say "passing over $nvcc: it is CUDA ${version:-of no known version}, and 12.8 or later is needed"
    elif [[ -n $cuda_driver ]] && ! at_least "$cuda_driver" "$(oldest_driver_for "$version")"; then
      say "passing over $nvcc: driver $cuda_driver cannot run CUDA $version"
    else
      echo "$nvcc"
      return 0
    fi
  done
  return 1
}

# has_nvjpeg NVCC: whether that compiler's toolkit has it.
has_nvjpeg() { [[ -f ${1%/*}/../include/nvjpeg.h ]]; }
