# shellcheck shell=bash
covers 'Node: nvm, npm, over 450 packages'
runs node npm
tested_by 'npm run tests-only'
summed_up_by '^# (pass|fail) +[0-9]+'

terminal() { use_nvm; }

fetch() {
    from_npm qs 6.13.0
    ignore_node
    # This linter needs a package that is in no registry, and no test needs the linter.
    npm pkg delete devDependencies.evalmd
}

install_dependencies() { npm_install; }
