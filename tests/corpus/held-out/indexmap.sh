# shellcheck shell=bash
covers 'Rust: rustup, a crate with development dependencies'
runs cargo rustc
tested_by 'cargo test --lib'
summed_up_by '[1-9][0-9]* (passed|failed)'

terminal() { use_rustup; }

fetch() {
    from_crates indexmap 2.7.0
    # The other members of its workspace are not published.
    sed -i '/^members = /d' Cargo.toml
    echo /target >.gitignore
}

install_dependencies() { cargo fetch; }
