# shellcheck shell=bash disable=SC2154  # common.sh sets the folders
# Configures and builds. Source common.sh first.

has_nvidia_gpu() {
  compgen -G '/dev/nvidia[0-9]*' >/dev/null || nvidia-smi --list-gpus 2>/dev/null | grep -q '^GPU'
}

warn_of_unused_gpu() {
  cat >&2 <<END

################################################################################################
  WARNING: this machine has an NVIDIA GPU, but Outrider is being built for the CPU only, because
  $1.

  To use the GPU, install both of these, then run this script again:
    - the CUDA Toolkit, 12.4 or later: https://developer.nvidia.com/cuda-downloads
      (package cuda-toolkit; set CUDAToolkit_ROOT if it is not in /usr/local/cuda)
    - NCCL: https://developer.nvidia.com/nccl
      (packages libnccl2 and libnccl-dev; or set NCCL_ROOT to a folder with include/ and lib/)
################################################################################################

END
}

# configure CMAKE_OPTION...: runs every time, so that a newly installed CUDA Toolkit is found.
configure() {
  local log=$build_dir/configure.log generator=() no_cuda_reason
  command -v cmake >/dev/null || die "cmake was not found"
  [[ -f $build_dir/CMakeCache.txt ]] || generator=(-G Ninja)
  mkdir -p "$build_dir"
  if ! cmake -S "$root" -B "$build_dir" "${generator[@]}" "$@" >"$log" 2>&1; then
    cat "$log" >&2
    die "CMake could not configure $build_dir"
  fi
  no_cuda_reason=$(sed -n 's/^-- Building the CPU back end only: //p' "$log")
  if [[ -z $no_cuda_reason ]]; then
    say "Configured with the CUDA and CPU back ends"
  elif has_nvidia_gpu; then
    warn_of_unused_gpu "$no_cuda_reason"
  else
    say "Configured with the CPU back end only: $no_cuda_reason"
  fi
}

# build TARGET
build() {
  local jobs
  jobs=$(job_count)
  say "Building $1 in $build_dir, $jobs at a time"
  # With paths relative to the checkout, ccache serves other checkouts too.
  CCACHE_BASEDIR=$root cmake --build "$build_dir" --parallel "$jobs" --target "$1" >&2 ||
    die "the build failed"
}
