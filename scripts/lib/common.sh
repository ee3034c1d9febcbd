# shellcheck shell=bash disable=SC2034  # the scripts that source this use its variables
# Folders, messages and the job count, for every script.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
build_dir=$(realpath -m "${OUTRIDER_BUILD_DIR:-$root/build}")
cache_dir=${XDG_CACHE_HOME:-$HOME/.cache}/outrider
venv=$cache_dir/venv
failed_stages=()

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# stage NAME COMMAND...: runs the command and notes a failure, so that one run shows every problem.
# The shell ignores `set -e` inside the command: it must return its own status.
stage() {
  local name=$1 start_s=$SECONDS verdict=ok
  shift
  if ! "$@"; then
    verdict=FAILED
    failed_stages+=("$name")
  fi
  say "$name: $verdict ($((SECONDS - start_s)) s)"
}

exit_if_a_stage_failed() {
  ((${#failed_stages[@]} == 0)) || die "failed: ${failed_stages[*]}"
}

# Prints how many compilers to run at once: one for each core, as far as memory allows.
job_count() {
  if [[ -n ${CMAKE_BUILD_PARALLEL_LEVEL:-} ]]; then
    echo "$CMAKE_BUILD_PARALLEL_LEVEL"
    return
  fi
  local -r job_bytes=$((1536 << 20))
  local cores memory_bytes limit_bytes jobs
  cores=$(env -u OMP_NUM_THREADS nproc)
  memory_bytes=$(awk '/^MemAvailable:/ { printf "%.0f", $2 * 1024 }' /proc/meminfo 2>/dev/null) ||
    memory_bytes=$((cores * job_bytes))
  limit_bytes=$(cat /sys/fs/cgroup/memory.max 2>/dev/null) || limit_bytes=max
  if [[ $limit_bytes != max ]] && ((limit_bytes < memory_bytes)); then
    memory_bytes=$limit_bytes
  fi
  jobs=$((memory_bytes / job_bytes))
  echo $((jobs < 1 ? 1 : jobs > cores ? cores : jobs))
}
