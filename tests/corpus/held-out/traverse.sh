# shellcheck shell=bash
covers "Node: fnm, yarn 4 with Plug'n'Play and its global cache"
runs node yarn
tested_by 'yarn run tests-only'
summed_up_by '^# (pass|fail) +[0-9]+'

terminal() {
    use_fnm
    once yarn-4 npm install --global --prefix "$HOME/.npm-global" @yarnpkg/cli-dist@4.5.3
    prepend_path "$HOME/.npm-global/bin"
}

fetch() {
    from_npm traverse 0.6.10
    ignore '.pnp.*' .yarn/
}

install_dependencies() { YARN_NPM_REGISTRY_SERVER=$(npm config get registry) yarn install; }
