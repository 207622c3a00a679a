# shellcheck shell=bash
covers 'Node: karma drives the Chromium of the system'
runs node npm
tested_by 'npm run test:browser'
summed_up_by 'Executed ([0-9]+) of \1 [A-Z]+'

terminal() {
    use_nvm
    CHROME_BIN=$(command -v chromium)
    export CHROME_BIN
}

fetch() {
    from_debian node-debug '4.3.4+~cs4.1.7'
    ignore_node
    # A browser that calls its maker would make the run at home depend on the network.
    local flags
    flags=$(printf ", '--disable-%s'" background-networking component-update sync quic)
    flags+=", '--no-proxy-server', '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost'"
    sed -i "s/'--no-sandbox'/&$flags/" karma.conf.js
    # Its lock file belongs in git like any other.
    sed -i '/package-lock/d' .gitignore
}

install_dependencies() { npm_install; }
