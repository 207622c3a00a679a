# shellcheck shell=bash
covers 'C: make, with the compiler of the system'
runs cc make
tested_by 'make test'
summed_up_by '^(PASSED|FAILED): [0-9]+'

terminal() { :; }

fetch() {
    from_debian jsmn 1.1.0
    ignore '/test/test_*'
}

install_dependencies() { :; }
