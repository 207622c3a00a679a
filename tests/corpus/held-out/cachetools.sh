# shellcheck shell=bash
covers 'Python: tox, with its environment in the project'
runs tox
# Without the option tox downloads its build tools on every run, so a box would need `project allow`.
tested_by 'tox -e py --skip-pkg-install'
summed_up_by '[0-9]+ (passed|failed|skipped)'

terminal() { use_pipx_tool tox 4.23.2; }

fetch() {
    from_pypi cachetools 5.5.0
    ignore __pycache__/ '*.egg-info/' .coverage .pytest_cache/ .tox/ build/
}

install_dependencies() { tox -e py --notest; }
