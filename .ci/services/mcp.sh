# shellcheck shell=bash
# The official Python client of the Model Context Protocol. Exports ROWMAKE_TEST_MCP_PYTHON.
python3 -m venv "$SERVICES/mcp"
"$SERVICES/mcp/bin/pip" install --quiet --disable-pip-version-check mcp==2.4.1
export ROWMAKE_TEST_MCP_PYTHON=$SERVICES/mcp/bin/python
