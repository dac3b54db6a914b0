# shellcheck shell=bash
# No server: a parser for the SQL that is generated for BigQuery. Exports SQLGLOT_PYTHON.
if ! python3 -m venv "$SERVICES/sqlglot" 2>/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends python3-venv >/dev/null
  python3 -m venv --clear "$SERVICES/sqlglot"
fi
"$SERVICES/sqlglot/bin/pip" install -q --disable-pip-version-check sqlglot==30.41.0
export SQLGLOT_PYTHON=$SERVICES/sqlglot/bin/python
