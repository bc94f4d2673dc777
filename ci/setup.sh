#!/usr/bin/env bash
# Installs the system packages that are missing, on Debian or Ubuntu.
#   ci/setup.sh         what building and `make demo` need
#   ci/setup.sh test    also what `make test` needs
set -euo pipefail

packages=(
    binutils build-essential cmake libgmp-dev libpmem2-dev libpmemobj-dev libxxhash-dev libzstd-dev
    ninja-build pkg-config python3-dev python3-venv valgrind
)
if [ "${1:-}" = test ]; then
    packages+=(
        default-jdk-headless e2fsprogs git iproute2 libelf-dev liblmdb-dev libpmem-dev lmdb-utils
        openssl qemu-system-x86 sqlite3 strace xfsprogs zstd
    )
    # Ubuntu has no such package, only a snap that apt installs under this name.
    command -v chromium >/dev/null || packages+=(chromium)
    # These two build test programs, and Go builds actionlint, which neither Debian nor Ubuntu has.
    command -v go >/dev/null || packages+=(golang-go)
    command -v rustc >/dev/null || packages+=(rustc)
fi

if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu. Make sure that you have: ${packages[*]}" >&2
    exit 0
fi

missing=()
for package in "${packages[@]}"; do
    # shellcheck disable=SC2016
    if ! dpkg-query --show --showformat='${Status}' "$package" 2>/dev/null | grep -q 'ok installed'; then
        missing+=("$package")
    fi
done
[ ${#missing[@]} -gt 0 ] || exit 0

as_root=()
if [ "$(id -u)" -ne 0 ]; then
    if ! command -v sudo >/dev/null; then
        echo "There is no sudo. As root, run: apt-get install ${missing[*]}" >&2
        exit 2
    fi
    as_root=(sudo)
fi
echo "Installing system packages: ${missing[*]}"
"${as_root[@]}" apt-get update --quiet=2 || echo "Some package lists could not be updated." >&2
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install --yes --quiet=2 --no-install-recommends "${missing[@]}"
