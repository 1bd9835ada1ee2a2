# Sourced by run and test. `prepare` creates .venv and installs into it, unless that is up to date.

unset CDPATH
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv

needed="Python 3.11 to 3.14 is needed"

say() { echo "warmlm: $*" >&2; }
fail() { say "$@"; exit 1; }

# Prints why the packages in constraints.txt cannot be installed for this Python, if they cannot.
fault_of() {
    "$1" "$root/scripts/system_fault.py" 2>/dev/null || echo "$1 does not run, and $needed"
}

find_python() {
    local candidate fault first=
    for candidate in python3 python3.14 python3.13 python3.12 python3.11; do
        command -v "$candidate" >/dev/null || continue
        fault=$(fault_of "$candidate")
        [ -n "$fault" ] || { echo "$candidate"; return; }
        first=${first:-$fault}
    done
    fail "${first:-$needed, and none is on PATH}"
}

# install TITLE ARGUMENTS... prints a dot for each package.
install() {
    local line status=0
    printf 'warmlm: installing %s ' "$1" >&2
    shift
    (cd "$root" && "$venv/bin/python" -u -m pip install --disable-pip-version-check --no-input \
        --progress-bar off --constraint constraints.txt "$@" 2>&1) | tee -a "$venv/install.log" |
        while IFS= read -r line; do
            case $line in Collecting*) printf . >&2 ;; esac
        done || status=1
    echo >&2
    [ $status = 0 ] || tail -n 5 "$venv/install.log" >&2
    return $status
}

# With a prebuilt wheel if one works here, and otherwise by compiling.
install_llamacpp() {
    local reason
    reason=$(PYTHONPATH=$root/engines "$venv/bin/python" -P -m warmlm_engines.llamacpp.install) ||
        fail "${reason:-llama.cpp was not installed}"
}

# prepare run|test
prepare() {
    local wanted python lazily=--no-compile failed="the installation failed; see $venv/install.log"
    wanted=$(cat "$root/pyproject.toml" "$root/constraints.txt" - <<<"$root" | cksum)
    [ "$(cat "$venv/.ready-$1" 2>/dev/null)" = "$wanted" ] && return

    if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
        python=$(find_python) || exit 1
        "$python" -m venv --clear "$venv" >&2 || fail "$python could not create $venv"
    fi
    say "installing into $venv"
    : >"$venv/install.log"
    # Most modules are never imported, and Python compiles the others when they are, if it may.
    [ -z "${PYTHONDONTWRITEBYTECODE:-}" ] || lazily=--compile

    if [ "$1" = test ]; then
        # Compiled, which tests that way of installing too.
        WARMLM_WHEEL_INDEX= install_llamacpp
        install "the packages" --editable '.[mlx,dev]' || fail "$failed"
    elif [ "$(uname -sm)" = "Darwin arm64" ]; then
        # MLX is among them, and llama.cpp comes when a model first needs it.
        install "the packages" $lazily --editable . || fail "$failed"
    else
        install_llamacpp
        install "the packages" $lazily --editable . || fail "$failed"
        # MLX has no build for some systems, and llama.cpp serves without it.
        install MLX $lazily --editable '.[mlx]' ||
            say "carrying on without MLX; to try again, delete $venv/.ready-run"
    fi
    echo "$wanted" | tee "$venv/.ready-run" >"$venv/.ready-$1"
}
