# shellcheck shell=bash
# Sources of projects and of libraries. Each from_* unpacks into the current folder.

# unpack FOLDER: unpacks the one archive in it, and removes it.
unpack() {
    tar --strip-components=1 -xf "$1"/*
    rm -r "$1"
}

# from_pypi NAME VERSION
from_pypi() {
    use_pyenv_python
    "$(pyenv_python)" -m pip download --no-deps --no-binary "$1" --dest .archive "$1==$2"
    unpack .archive
}

# from_npm NAME VERSION
from_npm() {
    mkdir .archive
    npm pack --pack-destination .archive "$1@$2"
    unpack .archive
}

# from_crates NAME VERSION
from_crates() {
    (cd /; cargo info "$1@$2")
    tar --strip-components=1 -xf "$HOME"/.cargo/registry/cache/*/"$1-$2.crate"
    # The author's manifest, rather than the one that publishing wrote.
    mv Cargo.toml.orig Cargo.toml
}

# from_debian SOURCE VERSION: upstream's own archive, without Debian's patches. Only upstream's version is pinned, as
# Debian drops a revision when it publishes the next.
from_debian() {
    mkdir .archive
    (cd .archive || exit; private_apt apt-get source --only-source --download-only "$1")
    find .archive -type f \( ! -name "$1_$2.orig.tar.*" -o -name '*.asc' \) -delete
    unpack .archive
}

# private_apt PROGRAM ARGUMENT...: apt with lists of its own, which takes no root. It sees nothing as installed.
private_apt() {
    once apt-lists update_apt_lists >&2
    APT_CONFIG=$(work_path apt/config) "$@"
}

update_apt_lists() {
    local state
    state=$(work_path apt)
    mkdir -p "$state"/{lists/partial,cache/archives/partial,sources,parts}
    sed 's/^Types: deb$/Types: deb deb-src/' /etc/apt/sources.list.d/debian.sources >"$state/sources/debian.sources"
    touch "$state/status"
    cat >"$state/config" <<END
Dir::State "$state";
Dir::State::status "$state/status";
Dir::Cache "$state/cache";
Dir::Etc::SourceList "/dev/null";
Dir::Etc::SourceParts "$state/sources";
Dir::Etc::Parts "$state/parts";
APT::Install-Recommends "false";
END
    APT_CONFIG=$state/config apt-get update
}

# unpack_debs PACKAGE...: lays out their files below the current folder.
unpack_debs() {
    local archive
    private_apt apt-get download "$@"
    for archive in ./*.deb; do
        dpkg-deb --extract "$archive" .
    done
}

# publish_go_module DEBIAN-PACKAGE MODULE VERSION: adds Debian's copy of a module to a proxy in a folder.
publish_go_module() { once "module-$1" write_go_module "$@"; }

write_go_module() {
    local module=$2 version=$3 versions
    versions=$(work_path "go-proxy/$module/@v")
    unpack_debs "$1"
    mkdir -p "$versions" "$(dirname "$module")"
    cp -rL "usr/share/gocode/src/$module" "$module@$version"
    # Its own requirements serve only its own tests, and would each need a module here too.
    echo "module $module" | tee "$module@$version/go.mod" >"$versions/$version.mod"
    echo "{\"Version\": \"$version\"}" >"$versions/$version.info"
    find "$module@$version" -type f | "$(pyenv_python)" -c '
import sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w") as archive:
    for name in sys.stdin.read().splitlines():
        archive.write(name)' "$versions/$version.zip"
}

# Fills the module cache from that proxy. Debian's copies hash differently from upstream's, so go.sum is made anew.
download_go_modules() {
    rm -f go.sum
    GOPROXY=file://$(work_path go-proxy) GOSUMDB=off go mod download all
}

# Debian's Java libraries and Maven plugins, as a Maven repository.
write_maven_repository() {
    local packages link
    mapfile -t packages < <(
        private_apt apt-get install --simulate junit4 libmaven-{compiler,resources}-plugin-java libsurefire-java |
            awk '$1 == "Inst" && $2 ~ /-java$|^junit|^testng/ { print $2 }'
    )
    unpack_debs "${packages[@]}"
    while read -r link; do
        ln -sfn "$PWD$(readlink "$link")" "$link"
    done < <(find usr -lname '/*')
    find usr/share/maven-repo -xtype l -delete
    cp -rLT usr/share/maven-repo "$(work_path maven-repository)"
}
