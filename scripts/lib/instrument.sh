# shellcheck shell=bash disable=SC2154  # the other libraries set these variables
# Sets up a build with sanitizers. Source common.sh, install.sh and build.sh first.

# configure_instrumented address|thread|fuzzer: moves build_dir to a folder beside the ordinary one.
configure_instrumented() {
  build_dir=$build_dir-$1
  [[ -x $venv/bin/python ]] || die "run scripts/test once first"
  install_packages clang libclang-rt-dev llvm
  CC=clang CXX=clang++ configure -DOUTRIDER_SANITIZER="$1" -DOUTRIDER_CUDA=OFF -DOUTRIDER_TESTS=ON
  export UBSAN_OPTIONS=print_stacktrace=1
}
