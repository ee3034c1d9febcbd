#!/usr/bin/env bash
# Puts the programs that these tests drive into ~/.cache/outrider/tools/bin. Debian's packages are
# unpacked and not installed, since installing them would leave two services running.
set -euo pipefail
source "$(dirname "$(realpath "$0")")/../../scripts/lib/common.sh"
tools=$cache_dir/tools
mkdir -p "$tools/bin"

is_at_hand() { PATH=$tools/bin:$PATH:/usr/sbin command -v "$1" >/dev/null; }

# unpack PACKAGE PROGRAM...: with whatever it needs that the system lacks.
unpack() (
  local folder=$tools/$1 missing archive program
  mkdir -p "$folder" && cd "$folder" || return
  mapfile -t missing < <(
    apt-get --simulate --no-install-recommends install "$1" | awk '/^Inst / { print $2 }'
  )
  ((${#missing[@]} > 0)) && apt-get -qq download "${missing[@]}" || return
  for archive in *.deb; do
    dpkg --extract "$archive" . && rm "$archive" || return
  done
  for program in "${@:2}"; do
    printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' \
      "$folder/usr/lib/$(uname -m)-linux-gnu:$folder/usr/lib" "$folder/$program" \
      >"$tools/bin/${program##*/}"
    chmod +x "$tools/bin/${program##*/}"
  done
)

# Debian 12 has only Compose 1, which cannot read the files.
install_compose() {
  command -v micromamba >/dev/null &&
    micromamba create --quiet --yes --prefix "$tools/compose" -c conda-forge docker-compose &&
    ln -sf "$tools/compose/bin/docker-compose" "$tools/bin/"
}

do_without() { say "$1 could not be installed, so its tests will be skipped"; }

is_at_hand prometheus || unpack prometheus usr/bin/prometheus usr/bin/promtool ||
  do_without Prometheus
is_at_hand haproxy || unpack haproxy usr/sbin/haproxy || do_without HAProxy
docker compose version &>/dev/null || [[ -x $tools/bin/docker-compose ]] || install_compose ||
  do_without "Docker Compose"
