default: [conformance]

targets:
  conformance:
    description: The corpus, on DuckDB
    slt: [corpus]
