# shellcheck shell=bash disable=SC2034,SC2154  # shares variables with common.sh and the scripts
# Installs system packages and the Python environment. Source common.sh first.

# Boost.Beast 1.81 or later: Debian 12 has that beside its default, and Ubuntu 24.04 has 1.83.
boost_package=libboost-dev
[[ $(cat /etc/debian_version 2>/dev/null) != 12.* ]] || boost_package=libboost1.81-dev
build_packages=(
  ca-certificates ccache cmake g++ ninja-build pkg-config python3-pip
  "$boost_package" libcli11-dev libcurl4-openssl-dev libgrpc++-dev libpcre2-dev libprotobuf-dev
  libspdlog-dev libssl-dev libutf8proc-dev libyaml-cpp-dev nlohmann-json3-dev prometheus-cpp-dev
  protobuf-compiler protobuf-compiler-grpc
)
test_packages=(
  clang-format-14 clang-tidy curl dpkg-dev file git iproute2 libgmock-dev libgtest-dev openssl
  python3-venv shellcheck
)
# Ubuntu has Chromium only as a snap, so there the playground's test is skipped unless you add it.
[[ $(cat /etc/debian_version 2>/dev/null) != 12.* ]] || test_packages+=(chromium chromium-driver)

is_supported_system() {
  local system
  # shellcheck source=/dev/null
  system=$(source /etc/os-release 2>/dev/null && echo "${ID:-} ${VERSION_ID:-}")
  [[ $system == "debian 12" || $system == "ubuntu 24.04" ]]
}

is_installed() {
  dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null | grep -qx installed
}

# install_packages NAME...: installs those that are missing. On another system it only lists them
# and carries on, since they may be there under other names.
install_packages() {
  local package missing=() as_root=()
  for package; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  if ! is_supported_system; then
    say "Packages are installed automatically only on Debian 12 and Ubuntu 24.04."
    say "This system needs its own equivalents of these Debian packages:"
    printf '      %s\n' "${missing[@]}" >&2
    return 0
  fi
  if (($(id -u) != 0)); then
    command -v sudo >/dev/null ||
      die "packages are missing and there is no sudo. As root: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "Installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}"
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq
    -o DPkg::Lock::Timeout=300)
  # An unrelated broken source fails the update, yet leaves the lists that matter fresh.
  "${apt[@]}" update >&2 || say "apt-get update failed; trying with the lists at hand"
  "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >&2 ||
    die "apt-get could not install: ${missing[*]}"
}

# Brings the virtual environment up to date with requirements-dev.txt. Checkouts share it.
install_python_packages() (
  local requirements=$root/requirements-dev.txt installed=$venv/requirements-dev.txt
  mkdir -p "$cache_dir"
  exec 9>"$venv.lock"
  flock 9
  if [[ ! -x $venv/bin/python || ! -x $venv/bin/pip ]]; then
    python3 -m venv --clear "$venv" || die "could not create $venv (it needs Python 3.11 or later)"
  fi
  cmp -s "$requirements" "$installed" && return
  say "Installing requirements-dev.txt into $venv (about 5 GB, most of it PyTorch)"
  rm -f "$installed"
  local pip=("$venv/bin/python" -m pip install --quiet --disable-pip-version-check) bare
  "${pip[@]}" --no-warn-conflicts --requirement "$requirements" ||
    die "pip could not install $requirements"
  mapfile -t bare < <(sed -n 's/^# no-deps: //p' "$requirements")
  ((${#bare[@]} == 0)) || "${pip[@]}" --no-deps "${bare[@]}" ||
    die "pip could not install ${bare[*]}"
  cp "$requirements" "$installed"
)
