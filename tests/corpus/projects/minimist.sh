# shellcheck shell=bash
covers 'Node: nvm, yarn 1'
runs node yarn
tested_by 'yarn run tests-only'
summed_up_by '^# (pass|fail) +[0-9]+'

terminal() {
    use_nvm
    use_npm_tool yarn 1.22.22
}

fetch() {
    from_npm minimist 1.2.8
    ignore_node
}

install_dependencies() { yarn install --ignore-engines --registry "$(npm config get registry)"; }
