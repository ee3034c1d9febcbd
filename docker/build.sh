#!/usr/bin/env bash
# The two steps of the image's build stage. They work on a plain Debian or Ubuntu too.
#
#   docker/build.sh tools                        installs the compiler and the libraries
#   docker/build.sh package [CMAKE_OPTION...]    builds build/outrider_*.deb
set -euo pipefail
lib=$(dirname "$(realpath "$0")")/../scripts/lib
source "$lib/common.sh"
source "$lib/install.sh"
source "$lib/build.sh"

case ${1:-} in
  tools)
    install_packages "${build_packages[@]}" dpkg-dev file
    ;;
  package)
    # In a folder of its own, since these options would stay in a developer's.
    out_dir=$build_dir build_dir=$build_dir-package
    configure -DOUTRIDER_TESTS=OFF "${@:2}"
    build outrider
    cpack --config "$build_dir/CPackConfig.cmake" -B "$out_dir"
    ;;
  *) die "usage: docker/build.sh tools | package [CMAKE_OPTION...]" ;;
esac
