dataset: retail_data_setup
health: SELECT count(*) FROM retail.order_lines
profiles:
  scratch: []
  prebuilt: [retail_prebuilt_model]
tasks:
  - id: T1
    difficulty: 2
    tags: [metric]
    solutions: {scratch: semantic_t1, prebuilt: semantic_t1_prebuilt, sql: semantic_t1_sql}
  - id: T2
    difficulty: 3
    tags: [fan_trap]
    solutions: {scratch: semantic_t2, prebuilt: semantic_t2_prebuilt, sql: semantic_t2_sql}
  - id: T3
    difficulty: 3
    tags: [chasm_trap]
    solutions: {scratch: semantic_t3, prebuilt: semantic_t3_prebuilt, sql: semantic_t3_sql}
  - id: T4
    difficulty: 4
    tags: [chasm_trap]
    solutions: {scratch: semantic_t4, prebuilt: semantic_t4_prebuilt, sql: semantic_t4_sql}
  - id: T5
    difficulty: 3
    tags: [ratio_of_sums]
    solutions: {scratch: semantic_t5, prebuilt: semantic_t5_prebuilt, sql: semantic_t5_sql}
  - id: T6
    difficulty: 3
    tags: [ratio_of_sums, fan_trap]
    solutions: {scratch: semantic_t6, prebuilt: semantic_t6_prebuilt, sql: semantic_t6_sql}
  - id: T7
    difficulty: 4
    tags: [ratio_of_sums, fan_trap]
    solutions: {scratch: semantic_t7, prebuilt: semantic_t7_prebuilt, sql: semantic_t7_sql}
  - id: T8
    difficulty: 4
    tags: [balance]
    solutions: {scratch: semantic_t8, prebuilt: semantic_t8_prebuilt, sql: semantic_t8_sql}
  - id: T9
    difficulty: 5
    tags: [balance]
    solutions: {scratch: semantic_t9, prebuilt: semantic_t9_prebuilt, sql: semantic_t9_sql}
  - id: T10
    difficulty: 4
    tags: [balance, ratio_of_sums]
    solutions: {scratch: semantic_t10, prebuilt: semantic_t10_prebuilt, sql: semantic_t10_sql}
episodes:
  - {id: traps, tasks: [T1, T2, T3, T4]}
  - {id: ratios, tasks: [T5, T6, T7]}
  - {id: balances, tasks: [T8, T9, T10]}
