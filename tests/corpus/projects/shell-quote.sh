# shellcheck shell=bash
covers 'Node: through the shims of mise'
# A box runs what a shim leads to, not the shim. So the version, not the path, shows that it is the same Node.
tested_by 'node --version && npm run tests-only'
summed_up_by '^v[0-9.]+$|^# (pass|fail) +[0-9]+'

terminal() { use_mise_node; }

fetch() {
    echo 'node 22.8.0' >.tool-versions
    from_npm shell-quote 1.8.1
    ignore_node
    # This linter needs a package that is in no registry, and no test needs the linter.
    npm pkg delete devDependencies.evalmd
}

install_dependencies() { npm_install; }
