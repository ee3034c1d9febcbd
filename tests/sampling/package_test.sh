#!/usr/bin/env bash
# package_test.sh BUILD_FOLDER EXAMPLE_FOLDER [cmake options]
# Installs the library, then builds and runs a copy of the example away from the checkout.
set -euo pipefail

build=$1
example=$2
shift 2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cmake --install "$build" --component sampling --prefix "$work/installed"
mv "$work/installed" "$work/prefix" # a package must survive being moved
cp -r "$example" "$work/example"
cmake -S "$work/example" -B "$work/build" -DCMAKE_PREFIX_PATH="$work/prefix" "$@"
cmake --build "$work/build"
"$work/build/verify_drafts" | tee "$work/output"
grep -q ': accepted 2 drafts, then token 30$' "$work/output"
