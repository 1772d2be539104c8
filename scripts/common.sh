# Set-up shared by the scripts in this folder. Source it from bash.
#
#   WEFT_BUILD_DIR    the build folder (default: build)
#   WEFT_CMAKE_FLAGS  more flags for cmake
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$(realpath -m "${WEFT_BUILD_DIR:-$root/build}")

say() { printf '\n== %s\n' "$*" >&2; }

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 2
}

# duration START: the time since $SECONDS had that value.
duration() { printf '%3d min %02d s' $(((SECONDS - $1) / 60)) $(((SECONDS - $1) % 60)); }

# install_packages GROUP...: installs what is missing from those groups of packages.txt.
install_packages() {
  local wanted package missing=() sudo=()
  wanted=$(awk -v groups=" $* " 'NF && index(groups, " " $1 " ") { $1 = ""; print }' "$root/scripts/packages.txt" | xargs)
  if ! command -v apt-get >/dev/null; then
    say "There is no apt-get here. Going on, as you may have the equivalents of: $wanted"
    return
  fi
  for package in $wanted; do
    [[ $(dpkg-query -W -f '${db:Status-Status} ' "$package" 2>/dev/null) =~ (^| )installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]}"
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "as root, run: apt-get install ${missing[*]}"
    sudo=(sudo)
  fi
  "${sudo[@]}" apt-get update -qq || say "Some package lists could not be updated; going on with the rest"
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# python_environment FOLDER REQUIREMENTS: makes FOLDER a virtual environment with those packages, unless it is one.
python_environment() {
  cmp -s "$2" "$1/installed" && return
  python3 -m venv "$1" && "$1/bin/pip" install -q --disable-pip-version-check -r "$2" && cp "$2" "$1/installed"
}

# configure FLAG...: configures the build folder. One that exists keeps its generator and its other settings.
configure() {
  local first_time=() more
  if [[ ! -f $build/CMakeCache.txt ]]; then
    first_time=(-G Ninja)
    if command -v ccache >/dev/null; then first_time+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
  fi
  read -ra more <<<"${WEFT_CMAKE_FLAGS:-}"
  cmake -S "$root" -B "$build" --log-level=NOTICE "${first_time[@]}" "$@" "${more[@]}" >&2
}

# use_sanitizers: from here on, builds in build-sanitized with AddressSanitizer, UBSan and libFuzzer's counters.
use_sanitizers() {
  build=$root/build-sanitized
  install_packages build test fuzz
  # Protobuf's library is not instrumented, so its containers' annotations would be false.
  export ASAN_OPTIONS=detect_container_overflow=0 UBSAN_OPTIONS=print_stacktrace=1
  export LSAN_OPTIONS=suppressions=$root/scripts/driver-leaks.txt:print_suppressions=0
  configure -DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19 -DWEFT_BUILD_TESTS=ON \
    -DCMAKE_BUILD_TYPE=Check -DCMAKE_CXX_FLAGS_CHECK=-O1 -DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=lld-19 \
    -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON -DWEFT_TEST_SECONDS=7200 \
    -DCMAKE_CXX_FLAGS="-gline-tables-only -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all"
}

# build_targets TARGET...
build_targets() {
  say "Building $*"
  local start=$SECONDS
  cmake --build "$build" --parallel "$(nproc)" --target "$@" >&2 && say "Built in $(duration $start | xargs)"
}
