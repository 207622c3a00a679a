#!/usr/bin/env bash
# Checks lending against real projects: tests that pass in a terminal must pass, with the same summary, in a new
# default box.
#
# Usage: tests/corpus/run.sh [--bin DIR] [--work DIR] [--prepare-only] [--held-out] [NAME...]
#
#   --bin DIR       holds gateway-svc, worker-svc and scripted-model [default: those of the last run]
#   --work DIR      holds the user's home, the logs and the stamps [default: /var/tmp/outrigger-corpus]
#   --prepare-only  install, and run the tests at home, but start no box
#   --held-out      use held-out/ instead of projects/. Lending is not tuned on those, so they show how it fares on a
#                   project that it has not met.
#   NAME            a file of that folder, without .sh [default: all]
#
# The first run downloads several gigabytes. Each finished step leaves a file in WORK/stamps, so later runs repeat
# only the tests. Remove a stamp to redo its step. Exits 1 if a project fails at home or differs in the box.
#
# Needs Debian 12 on x86-64, with bubblewrap, chromium, dpkg-dev, gcc, g++, git, jq, make, micromamba and rustup.
# Started as root, it runs as uid 65534, since root may read and write what a user may not.
#
# A project's file defines these functions, and calls the others below them:
#
#   terminal              sets up the environment as the developer's shell would, with the use_* of toolchains.sh
#   fetch                 puts the source in the current folder, with the from_* of sources.sh
#   install_dependencies  what its developer does after cloning. New files that git does not ignore are committed.
#
#   covers TEXT           what it adds to the corpus
#   runs PROGRAM...       must be the same files in the box, where the system's own could pass the tests too
#   tested_by COMMAND     the test command
#   summed_up_by PATTERN  an extended regular expression for the parts of the output that must be the same
#   needs_trust           it has no lock file to pick from a cache by, so `project trust` must lend the whole cache
set -euo pipefail
shopt -s inherit_errexit

recipe=$(dirname "$(realpath "$0")")
# shellcheck source=tests/corpus/steps.sh
source "$recipe/steps.sh"
# shellcheck source=tests/corpus/sources.sh
source "$recipe/sources.sh"
# shellcheck source=tests/corpus/toolchains.sh
source "$recipe/toolchains.sh"
# shellcheck source=tests/corpus/compare.sh
source "$recipe/compare.sh"

readonly ordinary_id=65534
bin='' work=/var/tmp/outrigger-corpus list=projects prepare_only='' entered='' names=() passed_on=()

parse_arguments() {
    while [ $# -gt 0 ]; do
        case $1 in
            -h | --help) sed -n '2,/^set /s/^# \?//p' "$0"; exit ;;
            --bin | --work) [ $# -ge 2 ] || die "$1 needs a value" ;;&
            --bin) bin=$(realpath "$2"); shift ;;
            --work) work=$(realpath --canonicalize-missing "$2"); shift ;;
            --prepare-only) prepare_only=yes passed_on+=("$1") ;;
            --held-out) list=held-out passed_on+=("$1") ;;
            --entered) entered=yes ;;
            -*) die "there is no option $1; see $0 --help" ;;
            *) names+=("$1") passed_on+=("$1") ;;
        esac
        shift
    done
    local name
    for name in "${names[@]}"; do
        [ -f "$recipe/$list/$name.sh" ] || die "$list/ has no project $name"
    done
    [ ${#names[@]} -gt 0 ] || mapfile -t names < <(basename --suffix=.sh "$recipe/$list"/*.sh)
}

# Starts this script again as the corpus's user. All that it needs is copied first, as that user may be unable to read
# the checkout, the build folder or the caller's own tools.
enter() {
    local owner=$EUID become=() environment=() program variable copy
    if [ "$EUID" = 0 ]; then
        owner=$ordinary_id
        become=(setpriv --reuid "$owner" --regid "$owner" --clear-groups)
    fi
    [ -e "$work" ] || install -d -o "$owner" "$work"
    [ "$(stat -c %u "$work")" = "$owner" ] || die "$work must belong to uid $owner"
    cd "$work"
    "${become[@]}" mkdir -p bin bootstrap home logs stamps

    # The user does the writing, so that root follows no link that a project's scripts left in the work folder.
    copy_program() {
        "${become[@]}" dd status=none bs=1M of="$2.new" <"$1"
        "${become[@]}" chmod +x "$2.new"
        "${become[@]}" mv "$2.new" "$2"
    }
    for program in micromamba rustup; do
        [ ! -e "bootstrap/$program" ] || continue
        command -v "$program" >/dev/null || die "$program is not installed"
        copy_program "$(command -v "$program")" "bootstrap/$program"
    done
    for program in gateway-svc worker-svc scripted-model; do
        if [ -n "$bin" ]; then
            [ -x "$bin/$program" ] || die "$bin has no $program"
            cmp --silent "$bin/$program" "bin/$program" || copy_program "$bin/$program" "bin/$program"
        fi
        [ -n "$prepare_only" ] || [ -x "bin/$program" ] || die "say where $program is, with --bin"
    done
    copy=$("${become[@]}" mktemp -d "$work/recipe.XXXXXX")
    tar -C "$recipe" -c . | "${become[@]}" tar -C "$copy" -x

    for variable in SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS PIP_CERT; do
        [ -z "${!variable:-}" ] || environment+=("$variable=${!variable}")
    done
    exec nice -n 5 "${become[@]}" env -i "${environment[@]}" HOME="$work/home" LANG=C.UTF-8 \
        PATH="$work/home/.local/bin:/usr/local/bin:/usr/bin:/bin" \
        bash "$copy/run.sh" --entered --work "$work" "${passed_on[@]}"
}

# `init` and `run` talk to this model, which does what the prompt's script says.
start_model() {
    mkfifo "$recipe/url"
    "$work/bin/scripted-model" >"$recipe/url" &
    model_pid=$!
    read -r model_url <"$recipe/url" || die "the scripted model did not start"
}

leave() {
    [ -z "$model_pid" ] || kill "$model_pid"
    [[ $recipe != "$work"/recipe.* ]] || rm -rf "$recipe"
}

parse_arguments "$@"
[ -n "$entered" ] || enter
model_pid='' model_url='' failed=0
trap leave EXIT
[ -n "$prepare_only" ] || start_model
print_row PROJECT VERDICT TRUST HOME BOX 'AT HOME' 'IN THE BOX' COVERS
for name in "${names[@]}"; do
    # Not `|| failed=1`: that would turn off `set -e` for everything that the check calls.
    set +e
    (set -e; check_project "$name" "$recipe/$list/$name.sh" "$model_url") </dev/null
    status=$?
    set -e
    [ "$status" = 0 ] || failed=$((failed + 1))
done
echo "$((${#names[@]} - failed)) of ${#names[@]} passed. The logs are in $work/logs."
[ "$failed" = 0 ]
