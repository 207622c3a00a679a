# shellcheck shell=bash
covers 'C++: Meson and Ninja from pipx'
runs meson ninja
tested_by 'meson test -C build'
summed_up_by '^(Ok|Fail): +[0-9]+'

terminal() {
    use_pipx_tool meson 1.6.1
    use_pipx_tool ninja 1.11.1.3
}

fetch() {
    from_debian tinyxml2 9.0.0+dfsg
    printf '\nbuild/\n' >>.gitignore
}

install_dependencies() { meson setup build; }
