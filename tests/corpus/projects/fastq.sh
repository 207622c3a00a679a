# shellcheck shell=bash
covers 'Node: fnm, pnpm'
runs node pnpm
tested_by 'pnpm run unit'
summed_up_by '^# (pass|fail) +[0-9]+'

terminal() {
    use_fnm
    use_npm_tool pnpm 10.15.0
}

fetch() {
    from_npm fastq 1.17.1
    ignore_node
}

install_dependencies() { pnpm install --config.resolution-mode=time-based; }
