dataset: retail_data_setup
health: SELECT count(*) FROM retail.order_lines
profiles:
  scratch: []
  prebuilt: [retail_prebuilt_model]
tasks:
  - id: T1
    difficulty: 1
    tags: [cohort]
    solutions: {scratch: analytics_t1, prebuilt: analytics_t1_prebuilt, sql: analytics_t1_sql}
  - id: T2
    difficulty: 3
    tags: [cohort]
    solutions: {scratch: analytics_t2, prebuilt: analytics_t2_prebuilt, sql: analytics_t2_sql}
  - id: T3
    difficulty: 4
    tags: [cohort]
    solutions: {scratch: analytics_t3, prebuilt: analytics_t3_prebuilt, sql: analytics_t3_sql}
  - id: T4
    difficulty: 3
    tags: [cohort]
    solutions: {scratch: analytics_t4, prebuilt: analytics_t4_prebuilt, sql: analytics_t4_sql}
  - id: T5
    difficulty: 4
    tags: [cohort]
    solutions: {scratch: analytics_t5, prebuilt: analytics_t5_prebuilt, sql: analytics_t5_sql}
  - id: T6
    difficulty: 2
    tags: [funnel]
    solutions: {scratch: analytics_t6, prebuilt: analytics_t6_prebuilt, sql: analytics_t6_sql}
  - id: T7
    difficulty: 4
    tags: [funnel]
    solutions: {scratch: analytics_t7, prebuilt: analytics_t7_prebuilt, sql: analytics_t7_sql}
  - id: T8
    difficulty: 3
    tags: [funnel]
    solutions: {scratch: analytics_t8, prebuilt: analytics_t8_prebuilt, sql: analytics_t8_sql}
  - id: T9
    difficulty: 4
    tags: [funnel]
    solutions: {scratch: analytics_t9, prebuilt: analytics_t9_prebuilt, sql: analytics_t9_sql}
  - id: T10
    difficulty: 5
    tags: [funnel, window]
    solutions: {scratch: analytics_t10, prebuilt: analytics_t10_prebuilt, sql: analytics_t10_sql}
  - id: T11
    difficulty: 3
    tags: [window]
    solutions: {scratch: analytics_t11, prebuilt: analytics_t11_prebuilt, sql: analytics_t11_sql}
  - id: T12
    difficulty: 4
    tags: [window]
    solutions: {scratch: analytics_t12, prebuilt: analytics_t12_prebuilt, sql: analytics_t12_sql}
  - id: T13
    difficulty: 4
    tags: [window, ties]
    solutions: {scratch: analytics_t13, prebuilt: analytics_t13_prebuilt, sql: analytics_t13_sql}
  - id: T14
    difficulty: 4
    tags: [window]
    solutions: {scratch: analytics_t14, prebuilt: analytics_t14_prebuilt, sql: analytics_t14_sql}
  - id: T15
    difficulty: 5
    tags: [window, cohort]
    solutions: {scratch: analytics_t15, prebuilt: analytics_t15_prebuilt, sql: analytics_t15_sql}
episodes:
  - {id: cohorts, tasks: [T1, T2, T3, T4, T5]}
  - {id: funnels, tasks: [T6, T7, T8, T9, T10]}
  - {id: windows, tasks: [T11, T12, T13, T14, T15]}
