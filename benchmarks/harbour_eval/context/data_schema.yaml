tables:
  harbour_eval.operators:
    description: A shipping company
    columns:
      id: BIGINT
      name: VARCHAR
      country: VARCHAR
      parent_id: BIGINT
    primary_key: [id]
    foreign_keys:
      - {columns: [parent_id], table: harbour_eval.operators}
  harbour_eval.vessels:
    description: A ship
    columns:
      id: BIGINT
      name: VARCHAR
      kind: VARCHAR
      flag: VARCHAR
      length_m: BIGINT
      draught_m: DOUBLE
      built: BIGINT
      operator_id: BIGINT
    primary_key: [id]
    foreign_keys:
      - {columns: [operator_id], table: harbour_eval.operators}
  harbour_eval.berths:
    description: A place to moor
    columns:
      id: BIGINT
      name: VARCHAR
      terminal: VARCHAR
      depth_m: DOUBLE
      daily_rate: DECIMAL(10,2)
    primary_key: [id]
  harbour_eval.port_calls:
    description: One visit of a vessel
    columns:
      id: BIGINT
      vessel_id: BIGINT
      berth_id: BIGINT
      arrived: DATE
      departed: DATE
      cargo_t: BIGINT
      fee: DECIMAL(10,2)
    primary_key: [id]
    foreign_keys:
      - {columns: [vessel_id], table: harbour_eval.vessels}
      - {columns: [berth_id], table: harbour_eval.berths}
    fixed: [arrived, departed]
