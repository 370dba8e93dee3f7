# Decides whether to build the HIP back end, in place of CUDA's. Sourced by ./dev.

all_hip_architectures='gfx90a;gfx942;gfx1100;gfx1101;gfx1102'
hip_architectures='' # Some of those. Empty for a build without HIP.
rocm=$(absolute "${ROCM_PATH:-/opt/rocm}")

# Prints the major version of HIP's headers, or nothing without them.
hip_version() { sed -n 's/^#define HIP_VERSION_MAJOR *//p' "$rocm/include/hip/hip_version.h" 2>/dev/null || true; }

require_rocm() {
  [[ -n $(hip_version) ]] ||
    die "$rocm has no HIP headers; install ROCm 6 or later with its HIP development files, or set ROCM_PATH"
}

# Prints the targets of this machine's GPUs that there are kernels for.
amd_gpus() {
  local target list
  list=$({ "$rocm/bin/rocm_agent_enumerator" 2>/dev/null || true; } | sort -u | while IFS=: read -r target _; do
    if [[ ";$all_hip_architectures;" == *";$target;"* ]]; then echo "$target"; fi
  done)
  echo "${list//$'\n'/;}"
}

has_usable_nvidia_gpu() (
  inspect_gpus 2>/dev/null
  [[ -n $cuda_driver ]]
)

# choose_hip DEVICE: with GPUs of both makers, NVIDIA's are taken unless DEVICE names AMD's.
choose_hip() {
  local device=${1,,} wish=${FUSELINE_HIP:-auto} cuda=${FUSELINE_CUDA:-auto} found
  case ${wish,,},${cuda,,} in
    on,on | on,1 | 1,on | 1,1) die "a build has one GPU back end, but FUSELINE_HIP and FUSELINE_CUDA are both on" ;;
    on,* | 1,*)
      require_rocm
      found=$(amd_gpus)
      hip_architectures=${found:-gfx90a;gfx942;gfx1100}
      return 0
      ;;
    off,* | 0,* | auto,on | auto,1) return 0 ;;
    auto,*) ;;
    *) die "expected auto, on or off in FUSELINE_HIP, but got \"$wish\"" ;;
  esac
  [[ $device != cpu && $device != cuda* ]] || return 0
  found=$(amd_gpus)
  if [[ $device == hip* || $device == rocm* ]]; then
    require_rocm
    [[ -n $found ]] || die "ROCm shows no GPU that there are kernels for: ${all_hip_architectures//;/, }"
  elif [[ -z $found ]] || { [[ ${cuda,,} == auto ]] && has_usable_nvidia_gpu; }; then
    return 0
  fi
  if at_least "$(hip_version)" 6; then
    hip_architectures=$found
  elif [[ -n $device ]]; then
    die "the ${found//;/, } needs ROCm 6 or later with its HIP development files, which $rocm is not;" \
      "set ROCM_PATH, or add --device cpu to serve from the CPU"
  else
    say "building without HIP: $rocm is not ROCm 6 or later with its HIP development files"
  fi
}

# choose_gpu [DEVICE]: DEVICE is what `serve` was asked to run on. It installs nothing, so it fails at once.
choose_gpu() {
  choose_hip "${1:-}"
  [[ -n $hip_architectures ]] || choose_cuda "$@"
}
