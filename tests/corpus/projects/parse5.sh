# shellcheck shell=bash
covers 'Node: a TypeScript monorepo of npm workspaces, jest'
runs node npm
# Most other tests read a submodule that the archive lacks.
tested_by 'npm run unit-tests -- --runInBand plain-text-conversion open-element-stack formatting-element-list'
summed_up_by '^Tests: .*'

terminal() { use_nvm; }

fetch() { from_debian node-parse5 7.1.2+dfsg; }

install_dependencies() {
    # Its scripts would install git hooks.
    npm ci --no-audit --no-fund --ignore-scripts
    # Each package takes the types of the others from their ignored dist folders.
    npm run build
}
