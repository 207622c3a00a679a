# shellcheck shell=bash
covers 'Go: an SDK in the home, a module cache'
runs go
tested_by 'go test -count=1 -v ./...'
summed_up_by '^--- (PASS|FAIL)'
# For the build cache, which go.sum says nothing about.
needs_trust

terminal() { use_go; }

fetch() { from_debian golang-github-spf13-cobra 1.6.1; }

install_dependencies() {
    publish_go_module golang-github-cpuguy83-go-md2man-v2-dev github.com/cpuguy83/go-md2man/v2 v2.0.2
    publish_go_module golang-github-inconshreveable-mousetrap-dev github.com/inconshreveable/mousetrap v1.0.1
    publish_go_module golang-github-russross-blackfriday-v2-dev github.com/russross/blackfriday/v2 v2.1.0
    publish_go_module golang-github-spf13-pflag-dev github.com/spf13/pflag v1.0.5
    publish_go_module golang-gopkg-yaml.v3-dev gopkg.in/yaml.v3 v3.0.1
    go mod edit -require github.com/russross/blackfriday/v2@v2.1.0
    download_go_modules
}
