# shellcheck shell=bash
# Steps that are done once. The work folder is the one above HOME.

die() {
    echo "corpus: $*" >&2
    exit 1
}

work_path() { echo "${HOME%/*}/$1"; }

# once STEP COMMAND...: runs the command in an empty scratch folder, unless it has succeeded before.
once() {
    local step=$1 stamp log scratch
    shift
    stamp=$(work_path "stamps/$step") log=$(work_path "logs/$step.log") scratch=$(work_path "scratch/$step")
    [ ! -e "$stamp" ] || return 0
    (
        # Two runs may share a work folder, and need the same toolchain.
        flock 9
        [ ! -e "$stamp" ] || exit 0
        echo "corpus: preparing $step" >&2
        trap '[ -e "$stamp" ] || { tail -n 20 "$log"; echo "corpus: $step failed; see $log"; } >&2' EXIT
        rm -rf "$scratch"
        mkdir -p "$scratch"
        (cd "$scratch" || exit; "$@") >"$log" 2>&1 9>&-
        rm -rf "$scratch"
        touch "$stamp"
    ) 9>>"$log"
}
