# shellcheck shell=bash
covers 'Python: a throwaway PostgreSQL, a C extension linked to its libpq'
runs initdb pg_ctl
# shellcheck disable=SC2016 # The shell that runs the tests expands these.
tested_by 'set -e
    export PGDATA=$(mktemp -d) PSYCOPG2_TESTDB=postgres
    export PGHOST=$PGDATA
    initdb --no-sync
    pg_ctl start --wait --options "-c listen_addresses= -c fsync=off -k $PGDATA"
    trap "pg_ctl stop; rm -r $PGDATA" EXIT
    .venv/bin/python -m unittest tests.test_types_basic tests.test_transaction tests.test_copy tests.test_with'
summed_up_by '^Ran [0-9]+ tests|^(OK|FAILED).*'

terminal() {
    use_pyenv_python
    use_postgresql
}

fetch() {
    from_pypi psycopg2 2.9.10
    ignore_python
}

install_dependencies() {
    "$(pyenv_python)" -m venv .venv
    CC=gcc LDFLAGS=-Wl,-rpath,$(pg_config --libdir) .venv/bin/pip install .
}
