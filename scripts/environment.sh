# Sourced by run and test. `prepare` creates .venv and installs into it, unless that is up to date.

unset CDPATH
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv

say() { echo "warmlm: $*" >&2; }
fail() { say "$@"; exit 1; }

find_python() {
    local candidate
    for candidate in python3 python3.11 python3.12 python3.13 python3.14; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    return 1
}

install() {
    (cd "$root" && "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
        --constraint constraints.txt "$@" >&2)
}

# A build for CUDA needs the toolkit, and does not even start without the driver.
has_cuda() {
    PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v nvcc >/dev/null &&
        nvidia-smi --list-gpus 2>/dev/null | grep '^GPU' >/dev/null
}

# prepare run|test
prepare() {
    local wanted python compiler
    wanted=$(cat "$root/pyproject.toml" "$root/constraints.txt" - <<<"$root" | cksum)
    [ "$(cat "$venv/.ready-$1" 2>/dev/null)" = "$wanted" ] && return

    if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
        python=$(find_python) || fail "Python 3.11 or newer is needed, and none is on PATH"
        "$python" -m venv --clear "$venv" >&2 || fail "$python could not create $venv"
    fi
    say "installing into $venv"
    if ! "$venv/bin/python" -m pip freeze | grep -ixF \
        "$(grep -i '^llama.cpp.python==' "$root/constraints.txt")" >/dev/null; then
        read -r compiler _ <<<"${CXX:-c++}"
        command -v "$compiler" >/dev/null ||
            fail "llama.cpp needs a C++ compiler: install build-essential, or Xcode's command line tools"
        say "llama.cpp is compiled for this machine the first time, which takes 2 to 10 minutes"
        if [ -z "${CMAKE_ARGS+set}" ] && has_cuda; then
            say "building for CUDA, which takes longer; CMAKE_ARGS= builds for the CPU alone"
            # pip's cache may hold a build for the CPU.
            PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin CMAKE_ARGS=-DGGML_CUDA=on \
                install --no-cache-dir --no-deps llama-cpp-python ||
                fail "the build for CUDA failed; to do without it, run this again with CMAKE_ARGS="
        fi
    fi

    if [ "$1" = test ]; then
        install --editable '.[mlx,dev]' || fail "the installation failed"
    else
        install --editable . || fail "the installation failed"
        # MLX has no build for some systems, and llama.cpp serves without it.
        install --editable '.[mlx]' ||
            say "carrying on without MLX; to try again, delete $venv/.ready-run"
    fi
    echo "$wanted" | tee "$venv/.ready-run" >"$venv/.ready-$1"
}
