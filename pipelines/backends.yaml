# Only a run that uses one of these needs its variable.
backends:
  postgres: {url: "{{ env.PG_URL }}"}
  trino: {url: "{{ env.TRINO_URL }}"}

targets:
  engines:
    description: The corpus on DuckDB, PostgreSQL and Trino, side by side
    slt: [corpus]
    matrix: {backend: [duckdb, postgres, trino]}
    backend: "{{ matrix.backend }}"
