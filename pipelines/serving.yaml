# Only a run that uses this backend needs its variables.
backends:
  stores:
    kind: serving
    executors:
      cache: {url: "{{ env.REDIS_URL }}"}
      accounts: {url: "{{ env.PG_URL }}"}

targets:
  serving:
    description: The serving snippets, on Redis and PostgreSQL
    slt: [corpus/serving]
    backend: stores
