default: [all]

vars:
  minimum: 10 # try: rowmake --set minimum=50

targets:
  all:
    description: Everything below
    deps: [conformance, report]

  conformance:
    description: SQL logic tests on DuckDB
    slt: [corpus]

  totals:
    description: Spend by customer
    sql: |
      SELECT customer, sum(amount) AS total
      FROM 'data/orders.csv'
      WHERE amount >= {{ vars.minimum }}
      GROUP BY customer
      ORDER BY total DESC
    outputs: [out/totals.csv]

  report:
    description: The best customer
    run: head -n 2 out/totals.csv > out/best.csv
    inputs: [out/totals.csv]
    outputs: [out/best.csv]
