#!/usr/bin/env bash
# Usage: test.sh [--no-skips] [ARGUMENTS OF `cargo test`]
# Installs what the tests need, builds both programs and runs every test. It ends by listing the tests that this
# account could not run. With --no-skips, any such test is a failure.
set -euo pipefail
# shellcheck source=deploy/setup.sh
source "$(dirname "$0")/setup.sh"

skips=allowed
if [ "${1-}" = --no-skips ]; then
    skips=refused
    shift
fi

install_test_tools
cd "$root"
say "Building and testing"
output=$(mktemp)
trap 'rm -f "$output"' EXIT
status=0
cargo test --workspace --locked --no-fail-fast "$@" 2>&1 | tee "$output" || status=$?

if not_run=$(grep -a -o 'NOT RUN.*' "$output"); then
    say "These tests count as passed above, and did not run:"
    printf '%s\n' "$not_run" >&2
    [ "$skips" = allowed ] || die "--no-skips needs every test to run; run this as root"
fi
exit "$status"
