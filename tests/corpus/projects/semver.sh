# shellcheck shell=bash
covers 'Rust: rustup, one crate'
runs cargo rustc
tested_by 'cargo test --features serde'
summed_up_by '[1-9][0-9]* (passed|failed)'

terminal() { use_rustup; }

fetch() {
    from_crates semver 1.0.23
    ignore /target
}

install_dependencies() { cargo fetch; }
