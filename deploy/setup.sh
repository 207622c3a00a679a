# shellcheck shell=bash
# Set-up that the other scripts share. It installs only what is missing, and says so first.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=${XDG_CACHE_HOME:-$HOME/.cache}/outrigger/tools
PATH=$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin

# Each entry is COMMAND:PACKAGE.
build_packages=(cc:build-essential git:git)
run_packages=(git:git bwrap:bubblewrap sshd:openssh-server ssh:openssh-client)
test_packages=(
    busybox:busybox dropbear:dropbear-bin faketime:faketime fish:fish git-lfs:git-lfs ip:iproute2 nft:nftables
    java:default-jdk-headless readelf:binutils wget:wget
    script:bsdutils setpriv:util-linux sudo:sudo systemd-analyze:systemd tcsh:tcsh python3:python3 rsync:rsync
    sqlite3:sqlite3 zstd:zstd mount:mount chromium:chromium chromedriver:chromium-driver
)
test_tools=(grpcurl:grpcurl kube-apiserver:kubernetes-server kubectl:kubernetes-client etcd:etcd)

say() { printf '==> %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2; exit 1; }
have() { command -v "$1" >/dev/null; }

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Prints the packages whose commands are missing.
missing() {
    local entry
    for entry in "$@"; do have "${entry%%:*}" || echo "${entry#*:}"; done | sort -u
}

install_packages() {
    local packages
    mapfile -t packages < <(missing "$@")
    [ ${#packages[@]} -gt 0 ] || return 0
    have apt-get || die "install these (by their Debian names), then run this again: ${packages[*]}"
    [ "$(id -u)" = 0 ] || have sudo || die "have root run this, then try again: apt-get install ${packages[*]}"
    say "Installing with apt: ${packages[*]}"
    as_root apt-get update -qq >&2
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null
    if [[ " ${packages[*]} " = *" openssh-server "* && -d /run/systemd/system ]]; then
        say "Turning off the SSH service that came with openssh-server: only boxes run sshd, and they open no port"
        as_root systemctl disable --quiet --now ssh.service ssh.socket
    fi
}

# Installs a package from conda-forge into a cache folder of its own, unless that already has the command.
fetch() {
    local command=$1 package=$2 conda
    [ ! -x "$tools/$package/bin/$command" ] || return 0
    conda=$(command -v micromamba mamba conda | head -n 1) || true
    [ -n "$conda" ] || die "put a current $command on PATH, or install micromamba so that this script can fetch it"
    say "Installing from conda-forge into $tools: $package"
    rm -rf "${tools:?}/$package"
    "$conda" create --quiet --yes --prefix "$tools/$package" --channel conda-forge "$package" >&2
}

install_tools() {
    local entry
    for entry in "$@"; do
        have "${entry%%:*}" && continue
        fetch "${entry%%:*}" "${entry#*:}"
        PATH=$PATH:$tools/${entry#*:}/bin
    done
}

# The checks and the test servers need Node 22, which is newer than some distributions have.
install_node() {
    have npm && printf '%s\n' v22 "$(node --version)" | sort --version-sort --check=quiet && return
    fetch node nodejs
    PATH=$tools/nodejs/bin:$PATH
}

install_build_tools() {
    have cargo || die "Rust is needed, and cargo is not on PATH; install it with rustup"
    install_packages "${build_packages[@]}"
}

install_test_tools() {
    install_build_tools
    install_packages "${run_packages[@]}" "${test_packages[@]}"
    install_tools "${test_tools[@]}"
    install_node
    local lock
    for lock in "$root"/tests/*/package-lock.json; do
        if [ -f "$lock" ] && [ "$lock" -nt "${lock%/*}/node_modules" ]; then
            say "Installing with npm into ${lock%/*}/node_modules"
            npm ci --ignore-scripts --no-audit --no-fund --silent --prefix "${lock%/*}" >&2
        fi
    done
    install_python_servers
}

# The MCP servers that are written in Python. They use the system's interpreter, which a sandbox has too.
install_python_servers() {
    local folder=$root/tests/mcp
    [ "$folder/requirements.txt" -nt "$folder/venv/installed" ] || return 0
    /usr/bin/python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv:python3-venv
    say "Installing with pip into $folder/venv"
    /usr/bin/python3 -m venv --clear "$folder/venv"
    "$folder/venv/bin/pip" install --quiet --requirement "$folder/requirements.txt" >&2
    touch "$folder/venv/installed"
}

# Builds the optimised programs, and sets `bin` to their folder.
build_release() {
    install_build_tools
    say "Building gateway-svc and worker-svc. The first build takes some minutes"
    (cd "$root" && cargo build --release --locked --workspace --bin gateway-svc --bin worker-svc --bin scripted-model)
    bin=$(cd "$root" && cargo metadata --format-version 1 --no-deps | sed 's/.*"target_directory":"\([^"]*\)".*/\1/')
    bin=$bin/release
}
