"""Prints each text in a JSON list that sqlglot does not read as GoogleSQL, and fails if there is one."""

import json
import sys
from pathlib import Path

import sqlglot

sys.setrecursionlimit(20_000)
failures = 0
for text in sorted(set(json.loads(Path(sys.argv[1]).read_text()))):
    try:
        statements = sqlglot.parse(text, read="bigquery")
        # What it cannot parse but recognizes as a statement, it keeps as a Command.
        if any(isinstance(statement, sqlglot.exp.Command) for statement in statements):
            raise sqlglot.ParseError("not understood")
    except sqlglot.errors.SqlglotError as error:
        failures += 1
        print(f"{text}\n{error}\n")
sys.exit(failures > 0)
