# shellcheck shell=bash
# Toolchains below HOME, each where its usual installer puts it. Those installers download from their makers' own
# sites, so the programs come from conda-forge instead, which builds them to run from any folder.
#
# Each use_* installs its toolchain once, and then does what the installer's lines in a shell's start-up file would.

prepend_path() { export PATH=$1:$PATH; }

conda_create() {
    "$(work_path bootstrap/micromamba)" create --yes --root-prefix "$HOME/micromamba" \
        --override-channels --channel conda-forge --prefix "$@"
}

# conda_unpack FOLDER PACKAGE...: leaves no sign of conda, which lending could tell the installation by.
conda_unpack() {
    rm -rf "$1"
    conda_create "$@" --always-copy
    rm -r "$1/conda-meta"
}

# conda_extract PART FOLDER PACKAGE...: for a package that holds its maker's whole archive as one part.
conda_extract() {
    conda_unpack "$PWD/prefix" --no-deps "${@:3}"
    rm -rf "$2"
    mkdir -p "$(dirname "$2")"
    cp -rL prefix/"$1" "$2"
}

# Python

pyenv_python() { echo "$HOME/.pyenv/versions/3.12.9/bin/python"; }

use_pyenv_python() {
    export PYENV_ROOT=$HOME/.pyenv
    once pyenv conda_unpack "$PYENV_ROOT/versions/3.12.9" python=3.12.9 pip
}

# use_pipx_tool NAME VERSION
use_pipx_tool() {
    use_pyenv_python
    once "pipx-$1" install_pipx_tool "$@"
}

install_pipx_tool() {
    local venv=$HOME/.local/share/pipx/venvs/$1
    "$(pyenv_python)" -m venv --clear "$venv"
    "$venv/bin/pip" install "$1==$2"
    mkdir -p "$HOME/.local/bin"
    ln -sf "$venv/bin/$1" "$HOME/.local/bin/"
}

use_uv() {
    use_pipx_tool uv 0.8.22
    once uv-python conda_unpack "$HOME/.local/share/uv/python/cpython-3.11.9-linux-x86_64-gnu" python=3.11.9
}

# use_conda_environment NAME PACKAGE...
use_conda_environment() {
    export MAMBA_ROOT_PREFIX=$HOME/micromamba CONDA_DEFAULT_ENV=$1 CONDA_PREFIX=$HOME/micromamba/envs/$1
    once "conda-$1" conda_create "$CONDA_PREFIX" "${@:2}"
    prepend_path "$CONDA_PREFIX/bin"
}

# Node

use_nvm() {
    export NVM_DIR=$HOME/.nvm NVM_BIN=$HOME/.nvm/versions/node/v22.9.0/bin
    once nvm conda_unpack "${NVM_BIN%/bin}" nodejs=22.9.0
    prepend_path "$NVM_BIN"
}

use_fnm() {
    prepend_path "$HOME/.local/share/fnm"
    once fnm install_fnm
    eval "$(fnm env --shell bash)"
}

install_fnm() {
    conda_extract bin/fnm "$HOME/.local/share/fnm/fnm" fnm=1.38.1
    conda_unpack "$HOME/.local/share/fnm/node-versions/v20.9.0/installation" nodejs=20.9.0
    fnm default 20.9.0
}

# use_npm_tool NAME VERSION: a global package of whichever Node is in use.
use_npm_tool() { once "npm-$1" npm install --global "$1@$2"; }

# npm_install: resolves ranges as on a fixed day, since few archives come with their lock file.
npm_install() { npm install --no-audit --no-fund --package-lock --before 2025-01-01 "$@"; }

# Only the shims are on PATH, so the project's own .tool-versions picks the version.
use_mise_node() {
    once mise install_mise
    prepend_path "$HOME/.local/share/mise/shims"
}

install_mise() {
    conda_unpack "$HOME/.local/share/mise/installs/node/22.8.0" nodejs=22.8.0
    conda_extract bin/mise "$HOME/.local/bin/mise" mise=2026.4.3
    mise settings set disable_hints '*'
    MISE_OFFLINE=1 mise reshim
}

# Rust

use_rustup() {
    prepend_path "$HOME/.cargo/bin"
    once rustup install_rustup
}

install_rustup() {
    local host=x86_64-unknown-linux-gnu proxy
    conda_unpack "$HOME/.rustup/toolchains/1.95.0-$host" --no-deps rust=1.95.0 "rust-std-$host=1.95.0"
    install -D "$(work_path bootstrap/rustup)" "$HOME/.cargo/bin/rustup"
    for proxy in cargo rustc rustdoc; do
        ln -sf rustup "$HOME/.cargo/bin/$proxy"
    done
    printf 'version = "12"\ndefault_toolchain = "%s"\n' "1.95.0-$host" >"$HOME/.rustup/settings.toml"
    cargo --version
}

# Go

use_go() {
    use_pyenv_python
    once go install_go "$HOME/sdk/go1.25.7"
    prepend_path "$HOME/sdk/go1.25.7/bin"
}

install_go() {
    conda_extract go "$1" go=1.25.7=h282a287_0
    mkdir -p "$1/bin"
    cp -L --remove-destination prefix/bin/go prefix/bin/gofmt "$1/bin/"
    # This build would look for conda's compilers, where Go's own looks for the system's.
    printf '\nCC=gcc\nCXX=g++\n' >>"$1/go.env"
}

# The JVM

# use_sdkman CANDIDATE VERSION PART PACKAGE
use_sdkman() {
    export SDKMAN_DIR=$HOME/.sdkman
    once "sdkman-$1" install_candidate "$@"
    prepend_path "$SDKMAN_DIR/candidates/$1/current/bin"
}

install_candidate() {
    conda_extract "$3" "$SDKMAN_DIR/candidates/$1/$2" "$4=$2"
    ln -sfn "$SDKMAN_DIR/candidates/$1/$2" "$SDKMAN_DIR/candidates/$1/current"
}

use_java() {
    use_sdkman java 17.0.18 lib/jvm openjdk
    export JAVA_HOME=$SDKMAN_DIR/candidates/java/current
    once maven-repository write_maven_repository
}

# Java takes the home from the account rather than from HOME, and here the two differ. So both tools are told.
use_maven() {
    use_java
    use_sdkman maven 3.9.9 opt/maven maven
    export MAVEN_OPTS=-Duser.home=$HOME
}

use_gradle() {
    use_java
    use_sdkman gradle 8.11.1 share/gradle-8.11.1 gradle
    export GRADLE_USER_HOME=$HOME/.gradle
}

# Others

use_cmake() {
    once cmake conda_unpack "$HOME/.local/opt/cmake" cmake=4.3.0
    prepend_path "$HOME/.local/opt/cmake/bin"
}

use_postgresql() {
    once postgresql conda_unpack "$HOME/pgsql" postgresql=18.4
    prepend_path "$HOME/pgsql/bin"
}
