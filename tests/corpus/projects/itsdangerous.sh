# shellcheck shell=bash
covers 'Python: uv, with a Python that uv manages'
runs uv
tested_by 'uv run pytest'
summed_up_by '[0-9]+ (passed|failed|skipped)'

terminal() { use_uv; }

fetch() {
    from_pypi itsdangerous 2.2.0
    ignore_python
    echo 3.11 >.python-version
}

install_dependencies() { uv add --native-tls --dev pytest==8.3.4 freezegun==1.5.1; }
