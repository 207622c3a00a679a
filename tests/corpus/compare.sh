# shellcheck shell=bash
# Prepares one project, and runs its tests at home and in a box.

coverage='' programs='' test_command='' summary_pattern='' trust=no
covers() { coverage=$1; }
runs() { programs=$*; }
tested_by() { test_command=$1; }
summed_up_by() { summary_pattern=$1; }
needs_trust() { trust=yes; }

print_row() { printf '%-14s %-10s %-5s %7s %7s  %-40s %-40s %s\n' "$@"; }

commit_all() {
    git add --all
    git -c user.name=Corpus -c user.email=corpus@example.com commit --quiet --allow-empty --message "$1"
}

# ignore PATTERN...: for an archive that leaves out the project's .gitignore.
ignore() { [ -e .gitignore ] || printf '%s\n' "$@" >.gitignore; }
ignore_python() { ignore __pycache__/ '*.egg-info/' '*.so' .pytest_cache/ .tox/ .venv/ build/; }
ignore_node() { ignore node_modules/ .nyc_output/ coverage/; }

# prepare_checkout FOLDER
prepare_checkout() {
    rm -rf "$1"
    mkdir -p "$1"
    cd "$1" || return
    fetch
    git init --quiet --initial-branch main
    commit_all 'Import the release'
    install_dependencies
    commit_all 'Lock the dependencies'
}

# measure COMMAND PATTERN PROGRAMS: prints the end of the command's output, where each program is, and a line with the
# exit code, the milliseconds and the summary. The box gets this very function, as `exec` would cut a long output short.
measure() {
    local output start status=0 summary program
    output=$(mktemp)
    start=$(date +%s%3N)
    timeout 600 bash -c "$1" >"$output" 2>&1 || status=$?
    summary=$(grep -aoE -- "$2" "$output" | LC_ALL=C sort | uniq -c | sed -E 's/^ *1 //; t; s/^ *([0-9]+) /\1x /')
    tail -n 80 "$output" | tail -c 8000
    echo
    for program in $3; do
        echo "corpus-program $program $(realpath "$(command -v "$program")")"
    done
    printf 'corpus-result %s %s %s\n' "$status" "$(($(date +%s%3N) - start))" "${summary//$'\n'/; }"
    rm "$output"
}

# read_result LOG: prints the seconds, then the outcome.
read_result() {
    awk '$1 == "corpus-result" { time = $3; status = $2; $1 = $2 = $3 = ""; sub(/^ +/, ""); summary = $0 }
        END {
            if (time == "") print "-", "no result"
            else printf "%.1fs exit %s: %s\n", time / 1000, status, summary
        }' "$1"
}

# The first run builds and fills caches, so that the run that is timed is a warm one.
warm_up() {
    cd "$1" || return
    timeout 600 bash -c "$test_command"
}

script_prompt() {
    local command
    command="$(declare -f measure); measure ${test_command@Q} ${summary_pattern@Q} ${programs@Q}"
    jq --null-input --raw-output --arg command "$command" '
        [{calls: [["exec", ({command: $command, timeout_secs: 660} | tojson)]]}, {text: "Done."}]
        | "Follow the script.\n<script>\(tojson | gsub("<"; "\\u003c"))</script>"'
}

# run_in_box NAME MODEL-URL: prints what the Gateway said, then the tool's result.
run_in_box() {
    local home gateway
    home=$(work_path "gateways/$1")
    gateway=("$(work_path bin/gateway-svc)" --home "$home")
    [ ! -e "$home" ] || chmod -R u+rwX "$home"
    rm -rf "$home"
    "${gateway[@]}" init --server "$2" --model scripted || return
    [ "$trust" = no ] || "${gateway[@]}" project trust --yes --dir "$PWD" || return
    timeout 900 "${gateway[@]}" run --name corpus --dir "$PWD" -- "$(script_prompt)" || return
    "${gateway[@]}" sessions export corpus --format jsonl |
        jq --raw-output '.. | strings | select(test("\ncorpus-result [0-9]"))'
}

# check_project NAME FILE MODEL-URL: prints the project's row. With no model, it starts no box.
check_project() {
    local name=$1 checkout=$HOME/src/$1 logs home_time=- at_home=- box_time=- in_box=- verdict=UNREADY
    logs=$(work_path "logs/$1")
    # shellcheck source=/dev/null
    source "$2"
    # shellcheck disable=SC2317 # The trap calls it, so that a step that fails still leaves a row.
    row() { print_row "$name" "$verdict" "$trust" "$home_time" "$box_time" "$at_home" "$in_box" "$coverage"; }
    trap row EXIT
    terminal
    once "$name-checkout" prepare_checkout "$checkout"
    once "$name-first-run" warm_up "$checkout"
    cd "$checkout" || return

    measure "$test_command" "$summary_pattern" "$programs" >"$logs-home.log"
    read -r home_time at_home < <(read_result "$logs-home.log")
    # An empty summary would be the same in a box that ran no test.
    [[ $at_home == 'exit 0: '?* ]] || exit 1
    verdict=ready
    [ -n "$3" ] || exit 0

    verdict=DIFFERS
    run_in_box "$name" "$3" >"$logs-box.log" 2>&1 || exit 1
    read -r box_time in_box < <(read_result "$logs-box.log")
    [ "$in_box" = "$at_home" ] || exit 1
    verdict=OTHER-TOOL
    diff <(grep -a ^corpus-program "$logs-home.log") <(grep -a ^corpus-program "$logs-box.log") >&2 || exit 1
    verdict=same
    exit 0
}
