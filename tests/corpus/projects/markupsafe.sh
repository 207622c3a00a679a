# shellcheck shell=bash
covers 'Python: pyenv, an active venv, a C extension built in place'
runs python pytest
tested_by 'pytest'
# Without the extension its tests are skipped, and the exit code is still 0.
summed_up_by '[0-9]+ (passed|failed|skipped)'

terminal() {
    use_pyenv_python
    export VIRTUAL_ENV=$HOME/src/markupsafe/.venv
    prepend_path "$VIRTUAL_ENV/bin"
}

fetch() {
    from_pypi markupsafe 3.0.2
    ignore_python
}

install_dependencies() {
    "$(pyenv_python)" -m venv .venv
    CC=gcc .venv/bin/pip install --editable . pytest==8.3.4
}
