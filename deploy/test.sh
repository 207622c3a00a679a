#!/usr/bin/env bash
# Installs what the tests need, builds both programs and runs every test. Arguments go to `cargo test`.
set -euo pipefail
# shellcheck source=deploy/setup.sh
source "$(dirname "$0")/setup.sh"

install_test_tools
cd "$root"
say "Building and testing"
exec cargo test --workspace --locked --no-fail-fast "$@"
