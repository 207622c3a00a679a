# shellcheck shell=bash
covers 'Python: an active conda environment'
runs python
tested_by 'python -m pytest toolz'
summed_up_by '[0-9]+ (passed|failed|skipped)'

terminal() { use_conda_environment toolz python=3.12.9 pytest=8.3.4; }

fetch() {
    from_pypi toolz 1.0.0
    ignore_python
}

install_dependencies() { :; }
