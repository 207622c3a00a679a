# shellcheck shell=bash
covers 'Rust: a workspace with a procedural macro and a build script'
runs cargo rustc
tested_by 'cargo test --workspace'
summed_up_by '[1-9][0-9]* (passed|failed)'

terminal() { use_rustup; }

# The two crates are published apart. This puts them back as their repository has them.
fetch() {
    from_crates thiserror 1.0.69
    # It asks rustup for a component that only the tests for nightly Rust read.
    rm rust-toolchain.toml
    mkdir impl
    (cd impl && from_crates thiserror-impl 1.0.69)
    echo /target >.gitignore
}

install_dependencies() { cargo fetch; }
