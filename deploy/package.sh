#!/usr/bin/env bash
# Builds the release archive and the Debian package for this machine's architecture, and prints their paths.
set -euo pipefail
# shellcheck source=deploy/setup.sh
source "$(dirname "$0")/setup.sh"

bin='' out=$root/target/package level=9 maintainer=''
while [ $# -gt 0 ]; do
    case $1:$# in
        --bin:1 | --out:1 | --level:1 | --maintainer:1) die "$1 needs a value" ;;
        --bin:*) bin=$2 ;;
        --out:*) out=$2 ;;
        --level:*) level=$2 ;;
        --maintainer:*) maintainer=$2 ;;
        *) die "usage: $0 [--out DIR] [--maintainer 'NAME <EMAIL>'] [--bin BUILT_PROGRAMS] [--level 1-9]" ;;
    esac
    shift 2
done

install_packages dpkg-deb:dpkg readelf:binutils zstd:zstd
[ -n "$bin" ] || build_release
version=$("$bin/gateway-svc" --version) version=${version#* }
[ "$("$bin/worker-svc" --version)" = "worker-svc $version" ] || die "the programs in $bin are of different versions"
if readelf --dynamic "$bin/worker-svc" | grep NEEDED >&2; then die "$bin/worker-svc is not static"; fi

umask 022
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$out"

# One tree serves both: the archive unpacks to a prefix such as /usr/local, and the package to /usr.
name=outrigger-$version-linux-$(uname -m)
prefix=$stage/$name
doc=$prefix/share/doc/outrigger
install -D -t "$prefix/bin" "$bin/gateway-svc" "$bin/worker-svc"
# The Gateway uploads this to boxes. Compressing so hard would take it seconds.
zstd --quiet --stdout "-$((2 * level + 1))" "$bin/worker-svc" | install -D -m 644 /dev/stdin "$prefix/lib/outrigger/worker-svc.zst"
install -D -m 644 -t "$prefix/lib/systemd/user" "$root/deploy/outrigger.service"
install -D -m 644 "$root/LICENSE" "$doc/copyright"
for page in README.md CHANGELOG.md docs deploy/config.example.toml deploy/plugins deploy/kubernetes; do
    if [ -e "$root/$page" ]; then (cd "$root" && cp -r --parents "$page" "$doc"); fi
done
for target in bash:bash-completion/completions/gateway-svc zsh:zsh/vendor-completions/_gateway-svc \
    fish:fish/vendor_completions.d/gateway-svc.fish; do
    "$bin/gateway-svc" completions "${target%%:*}" | install -D -m 644 /dev/stdin "$prefix/share/${target#*:}"
done
chmod -R go+rX,go-w "$stage"

sed -i 's|^ExecStart=/usr/bin/|ExecStart=/usr/local/bin/|' "$prefix/lib/systemd/user/outrigger.service"
tar -C "$stage" --sort=name --owner=0 --group=0 -c "$name" | gzip -n "-$level" >"$out/$name.tar.gz"
echo "$out/$name.tar.gz"

install -m 644 -t "$prefix/lib/systemd/user" "$root/deploy/outrigger.service"
mkdir -p "$stage/deb/DEBIAN"
mv "$prefix" "$stage/deb/usr"
architecture=$(dpkg --print-architecture)
glibc=$(readelf --version-info "$bin/gateway-svc" | grep -o 'GLIBC_[0-9][0-9.]*' | sort -V | tail -n 1)
cat >"$stage/deb/DEBIAN/control" <<END
Package: outrigger
Version: $version
Architecture: $architecture
Maintainer: ${maintainer:-Outrigger <outrigger@example.com>}
Section: devel
Priority: optional
Installed-Size: $(du -sk "$stage/deb/usr" | cut -f1)
Depends: libc6 (>= ${glibc#GLIBC_}), libgcc-s1, ca-certificates, git (>= 1:2.29), openssh-client
Recommends: bubblewrap, openssh-server
Description: run AI coding agents on disposable machines
 Outrigger sends a folder to a sealed box, runs a coding agent there, streams
 the session, and brings its commits back. The box holds no keys.
END
dpkg-deb --root-owner-group -Zgzip "-z$level" --build "$stage/deb" "$out/outrigger_${version}_$architecture.deb" >&2
echo "$out/outrigger_${version}_$architecture.deb"
