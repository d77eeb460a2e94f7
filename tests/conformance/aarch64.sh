#!/usr/bin/env bash
# aarch64.sh ROOT BUILD: cross-builds libbq and its suites, and runs them under qemu-user.
#
# Debian's arm64 libraries are unpacked inside BUILD, so the system gains no foreign architecture.
# The tuner is configured against this machine's libraries, and not built.
set -euo pipefail
root=$1 build=$(realpath -m "$2")
libraries=$build/libraries
folder=$libraries/usr/lib/aarch64-linux-gnu

# A program, and its arguments.
suites=(
    "test_conformance --small --draws 40 cpu"
    "test_cpu_pool"
)

fetch_libraries() (
    mkdir -p "$build/apt/lists/partial"
    cd "$build/apt"
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o Dir::State="$PWD" -o Dir::State::status=/dev/null -o Dir::Cache="$PWD"
        -o APT::Sandbox::User="$(id -un)")
    "${apt[@]}" update || echo "could not refresh every package list" >&2
    "${apt[@]}" download libjansson4 libjansson-dev libcmocka0 libcmocka-dev
    for package in *.deb; do
        dpkg-deb --extract "$package" unpacked
    done
    sed -Ei "s#(=|-[IL])/usr#\1$libraries/usr#g" unpacked/usr/lib/*/pkgconfig/*.pc
    mv unpacked "$libraries"
    rm -r "$build/apt"
)

[[ -d $libraries ]] || fetch_libraries
read -ra options <<<"${BQ_CMAKE_OPTIONS:-}"
PKG_CONFIG_PATH=$folder/pkgconfig cmake -S "$root" -B "$build" -G Ninja --log-level=WARNING \
    "${options[@]}" -DBQ_CUDA=OFF -DBQ_HIP=OFF -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc \
    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64
cmake --build "$build" --target "${suites[@]%% *}"

failed=()
for suite in "${suites[@]}"; do
    echo "== $suite"
    read -ra words <<<"$suite"
    qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH="$folder" \
        "$build/${words[0]}" "${words[@]:1}" || failed+=("${words[0]}")
done
if ((${#failed[@]})); then
    echo "FAILED on aarch64: ${failed[*]}"
    exit 1
fi
echo "all ${#suites[@]} suites passed on aarch64"
