# shellcheck shell=bash
covers 'Go: in the layout of asdf, with GOROOT and GOPATH set'
runs go
tested_by 'go test -count=1 -vet=off -v ./...'
summed_up_by '^--- (PASS|FAIL)'
# For the build cache.
needs_trust

terminal() {
    local version=$HOME/.asdf/installs/golang/1.25.7
    once asdf-go install_go "$version/go"
    export GOROOT=$version/go GOPATH=$version/packages
    prepend_path "$GOROOT/bin"
}

fetch() { from_debian golang-github-gorilla-mux 1.8.0; }

install_dependencies() { :; }
