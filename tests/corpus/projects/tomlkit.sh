# shellcheck shell=bash
covers 'Python: poetry, with its venv outside the project'
runs poetry
tested_by 'poetry run pytest -q tests'
summed_up_by '[0-9]+ (passed|failed|skipped)'

terminal() { use_pipx_tool poetry 2.1.3; }

fetch() {
    from_pypi tomlkit 0.13.2
    ignore_python
    # The linters and the documentation's tools take long to resolve, and no test needs them.
    sed -i -E '/^(mypy|pre-commit|Sphinx|furo) =/d' pyproject.toml
}

install_dependencies() {
    poetry env use "$(pyenv_python)"
    poetry install
}
