# shellcheck shell=bash
covers 'C: CMake in the home, a configured build folder'
runs cmake ctest
tested_by 'cmake --build build && ctest --test-dir build'
summed_up_by '[0-9]+ tests failed out of [0-9]+'

terminal() { use_cmake; }

fetch() {
    from_debian cjson 1.7.15
    ignore build/
}

install_dependencies() { cmake -B build -D CMAKE_POLICY_VERSION_MINIMUM=3.5; }
