#!/usr/bin/env bash
# ./run.sh                    the main job, on generated example mail
# ./run.sh test [ARGS]        pytest, without the tests marked slow (-m slow selects those, -m "" all)
# ./run.sh lint               ruff, mypy and the import contracts
# ./run.sh benchmark NAME ... benchmarks/NAME.py
# ./run.sh hadoop [--kerberos] COMMAND...  COMMAND, beside a private Hadoop cluster (needs root, Java 17 and Maven)
# ./run.sh isolated COMMAND...  COMMAND, with no network but a loopback, for Postfix and Rspamd (needs root)
# ./run.sh ARGS               bulksift ARGS
#
# The first call makes .venv with the Python that .python-version names, or with $PYTHON.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
venv=$root/.venv

version=$(cat "$root/.python-version")

make_venv() {
    if ! (cd "$root" && "${PYTHON:-python$version}" -m venv --clear "$venv"); then
        echo "run.sh: needs Python $version; set PYTHON to one" >&2
        exit 2
    fi
}

# Installs the project with one extra or none, unless that was done since setup.cfg last changed.
install() {
    local wanted
    wanted="$root $version $(cksum <"$root/setup.cfg")"
    [ "$(cat "$venv/.with-$1" 2>/dev/null)" = "$wanted" ] && return
    echo "run.sh: installing into $venv" >&2
    [ -x "$venv/bin/pip$version" ] && grep -qF "$venv" "$venv/bin/activate" || make_venv
    "$venv/bin/python" -m pip install --quiet --editable "$root${1:+[$1]}" >&2
    echo "$wanted" >"$venv/.with-$1"
}

# Each task gets only the libraries that it needs. Settings may name a classifier of the workbench.
case " $* " in
" test "* | " hadoop pytest "* | " hadoop --kerberos pytest "* | " isolated pytest "*) install test ;;
" lint "*) install lint ;;
" benchmark "* | *" -m benchmarks."*) install benchmarks ;;
" compare "* | *" --config"*) install workbench ;;
*) install "" ;;
esac
export PATH=$venv/bin:$PATH

case ${1-} in
"")
    example=$root/build/example
    (cd "$root" && python -m fixtures.generator "$example")
    bulksift run "$example/mail.mbox" -o "$example/run"
    ;;
test)
    cd "$root"
    exec pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m "not slow" "${@:2}"
    ;;
lint)
    cd "$root"
    # mypy and import-linter need the three folders under the package name that they are installed as.
    mkdir -p build/ns/bulksift
    ln -sfn ../../../features ../../../models ../../../mr ../../../mr/toplevel/__init__.py build/ns/bulksift/
    ruff check .
    ruff format --check .
    mypy
    PYTHONPATH=build/ns lint-imports
    ;;
hadoop)
    exec python "$root/tests/hadoop/cluster.py" "${@:2}"
    ;;
isolated)
    cd "$root"
    export BULKSIFT_TEST_ISOLATED=1
    exec unshare --net --pid --mount-proc --kill-child bash -c 'ip link set lo up && "$@"; exit $?' - "${@:2}"
    ;;
benchmark)
    cd "$root"
    exec python -m "benchmarks.${2:?name a benchmark}" "${@:3}"
    ;;
*)
    exec bulksift "$@"
    ;;
esac
