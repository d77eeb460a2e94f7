#!/usr/bin/env bash
# packages.sh SOURCE VERSION: tries the .deb in dist/ on a bare root of this machine's distribution,
# and the wheel and a git URL of SOURCE's last commit in a new virtual environment.
source=$1 version=$2
source "$(dirname "$0")/checks.sh"

# The package's own dependencies must be enough for the quick start, so the compiler comes later.
use_deb() {
    export DEBIAN_FRONTEND=noninteractive
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends /checks/*.deb >/dev/null
    check_quick_start /usr
    apt-get install -y -qq --no-install-recommends gcc libc6-dev libjansson-dev cmake ninja-build \
        pkg-config >/dev/null
    check_cmake
    check_pkg_config
    dpkg --purge bqtune >/dev/null
    expect "$(find /usr -name '*bqtune*' -o -name 'libbq*')" ""
}

check_deb() {
    /usr/sbin/debootstrap --variant=minbase "$(. /etc/os-release && echo "$VERSION_CODENAME")" \
        root >/dev/null
    cp -r "$here" root/checks
    cp "$source/dist/bqtune_$version"_*.deb root/checks
    unshare --mount --mount-proc=root/proc chroot root \
        env -i PATH=/usr/sbin:/usr/bin ${http_proxy:+"http_proxy=$http_proxy"} \
        /checks/packages.sh --inside "$version"
}

# The command compiles CUDA kernels, and with the NVRTC of PyTorch's wheels.
check_cuda() {
    echo '{expect: sm_90, workloads: [{format: mxfp8, shapes: [{n: 64, k: 64}], tokens: 1,
           families: cuda_plain}]}' >cuda.yaml
    BQ_CACHE_DIR=$PWD/kernels bqtune run cuda.yaml --compile-only >/dev/null
    expect "$(grep -ahom1 '^[0-9]* NVRTC [0-9.]*' kernels/* | cut -d ' ' -f 3 | sort -u)" \
        "$(python -c 'import torch; print(torch.version.cuda)')"
}

# check_pip REQUIREMENT
check_pip() (
    cd "$(mktemp -d -p .)"
    pip install --quiet "$1"
    check_quick_start "$(python -c 'import bqtune_native; print(bqtune_native.PREFIX)')"
    python "$here/use_package.py" quickstart_table.json
    check_cuda
    pip uninstall --quiet --yes bqtune
    test ! -e "$VIRTUAL_ENV/bin/bqtune"
)

enter_scratch
if [[ $1 == --inside ]]; then
    use_deb
    exit
fi

check_deb
echo "the .deb works"

# uv brings the wheel's dependencies, which would take pip minutes.
wheel=$(ls "$source/dist/bqtune-$version"-*.whl)
uv=$(command -v uv)
python3 -m venv venv
export VIRTUAL_ENV=$scratch/venv PATH=$scratch/venv/bin:$PATH
"$uv" pip install --quiet --no-cache "$wheel"
"$uv" pip uninstall --quiet bqtune
check_pip "$wheel"
echo "the wheel works"
check_pip "git+file://$source"
echo "the git URL works"
