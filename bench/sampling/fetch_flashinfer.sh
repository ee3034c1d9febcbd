#!/usr/bin/env bash
# fetch_flashinfer.sh FOLDER
# Unpacks the headers of FlashInfer's Python package into FOLDER/flashinfer, as the baseline.
set -euo pipefail

readonly version=0.7.8
readonly sha256=6892a80a909c4a3b6f9b20ca60e7d748477f79432873c78d8383ae3eace8923b
folder=${1:?usage: fetch_flashinfer.sh FOLDER}
python=${PYTHON:-python3}
download=$(mktemp -d)
trap 'rm -rf "$download"' EXIT

if ! "$python" -m pip download --quiet --no-deps --only-binary=:all: --require-hashes \
  --dest "$download" -r <(echo "flashinfer-python==$version --hash=sha256:$sha256"); then
  echo "error: sampling_bench needs FlashInfer's headers, and '$python -m pip' could not download" \
    "flashinfer-python $version. Set PYTHON to an interpreter that has pip, or copy that" \
    "package's flashinfer/data/include/flashinfer to $folder/flashinfer." >&2
  exit 1
fi
"$python" -m zipfile -e "$download"/*.whl "$download"
mkdir -p "$folder"
cp -r "$download/flashinfer/data/include/flashinfer" "$folder"
