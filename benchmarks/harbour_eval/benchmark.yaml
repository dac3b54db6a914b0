dataset: harbour_eval_data_setup
health: SELECT count(*) FROM harbour_eval.port_calls
profiles:
  scratch: []
  prebuilt: [harbour_eval_prebuilt_model]
tasks:
  - id: T1
    difficulty: 1
    tags: [filter]
    solutions: {scratch: harbour_t1, prebuilt: harbour_t1_prebuilt, sql: harbour_t1_sql}
  - id: T2
    difficulty: 1
    tags: [filter, nulls]
    solutions: {scratch: harbour_t2, prebuilt: harbour_t2_prebuilt, sql: harbour_t2_sql}
  - id: T3
    difficulty: 1
    tags: [order]
    solutions: {scratch: harbour_t3, prebuilt: harbour_t3_prebuilt, sql: harbour_t3_sql}
  - id: T4
    difficulty: 1
    tags: [filter, text]
    solutions: {scratch: harbour_t4, prebuilt: harbour_t4_prebuilt, sql: harbour_t4_sql}
  - id: T5
    difficulty: 1
    tags: [filter, nulls]
    solutions: {scratch: harbour_t5, prebuilt: harbour_t5_prebuilt, sql: harbour_t5_sql}
  - id: T6
    difficulty: 1
    tags: [distinct, nulls]
    solutions: {scratch: harbour_t6, prebuilt: harbour_t6_prebuilt, sql: harbour_t6_sql}
  - id: T7
    difficulty: 2
    tags: [aggregate, nulls]
    solutions: {scratch: harbour_t7, prebuilt: harbour_t7_prebuilt, sql: harbour_t7_sql}
  - id: T8
    difficulty: 2
    tags: [group]
    solutions: {scratch: harbour_t8, prebuilt: harbour_t8_prebuilt, sql: harbour_t8_sql}
  - id: T9
    difficulty: 2
    tags: [lookup, nulls]
    solutions: {scratch: harbour_t9, prebuilt: harbour_t9_prebuilt, sql: harbour_t9_sql}
  - id: T10
    difficulty: 2
    tags: [order, limit]
    solutions: {scratch: harbour_t10, prebuilt: harbour_t10_prebuilt, sql: harbour_t10_sql}
  - id: T11
    difficulty: 2
    tags: [dates, filter]
    solutions: {scratch: harbour_t11, prebuilt: harbour_t11_prebuilt, sql: harbour_t11_sql}
  - id: T12
    difficulty: 2
    tags: [dates, group]
    solutions: {scratch: harbour_t12, prebuilt: harbour_t12_prebuilt, sql: harbour_t12_sql}
  - id: T13
    difficulty: 3
    tags: [children]
    solutions: {scratch: harbour_t13, prebuilt: harbour_t13_prebuilt, sql: harbour_t13_sql}
  - id: T14
    difficulty: 3
    tags: [anti_join, nulls]
    solutions: {scratch: harbour_t14, prebuilt: harbour_t14_prebuilt, sql: harbour_t14_sql}
  - id: T15
    difficulty: 3
    tags: [lookup]
    solutions: {scratch: harbour_t15, prebuilt: harbour_t15_prebuilt, sql: harbour_t15_sql}
  - id: T16
    difficulty: 3
    tags: [lookup, group]
    solutions: {scratch: harbour_t16, prebuilt: harbour_t16_prebuilt, sql: harbour_t16_sql}
  - id: T17
    difficulty: 3
    tags: [children]
    solutions: {scratch: harbour_t17, prebuilt: harbour_t17_prebuilt, sql: harbour_t17_sql}
  - id: T18
    difficulty: 3
    tags: [self_join]
    solutions: {scratch: harbour_t18, prebuilt: harbour_t18_prebuilt, sql: harbour_t18_sql}
  - id: T19
    difficulty: 4
    tags: [scalar_subquery]
    solutions: {scratch: harbour_t19, prebuilt: harbour_t19_prebuilt, sql: harbour_t19_sql}
  - id: T20
    difficulty: 4
    tags: [semi_join]
    solutions: {scratch: harbour_t20, prebuilt: harbour_t20_prebuilt, sql: harbour_t20_sql}
  - id: T21
    difficulty: 4
    tags: [children, fan_trap]
    solutions: {scratch: harbour_t21, prebuilt: harbour_t21_prebuilt, sql: harbour_t21_sql}
  - id: T22
    difficulty: 4
    tags: [window, ties]
    solutions: {scratch: harbour_t22, prebuilt: harbour_t22_prebuilt, sql: harbour_t22_sql}
  - id: T23
    difficulty: 4
    tags: [children, distinct]
    solutions: {scratch: harbour_t23, prebuilt: harbour_t23_prebuilt, sql: harbour_t23_sql}
  - id: T24
    difficulty: 4
    tags: [lookup, group, dates]
    solutions: {scratch: harbour_t24, prebuilt: harbour_t24_prebuilt, sql: harbour_t24_sql}
  - id: T25
    difficulty: 5
    tags: [window, lookup]
    solutions: {scratch: harbour_t25, prebuilt: harbour_t25_prebuilt, sql: harbour_t25_sql}
  - id: T26
    difficulty: 5
    tags: [window, dates]
    solutions: {scratch: harbour_t26, prebuilt: harbour_t26_prebuilt, sql: harbour_t26_sql}
  - id: T27
    difficulty: 5
    tags: [children, scalar_subquery, ratio]
    solutions: {scratch: harbour_t27, prebuilt: harbour_t27_prebuilt, sql: harbour_t27_sql}
  - id: T28
    difficulty: 5
    tags: [correlated]
    solutions: {scratch: harbour_t28, prebuilt: harbour_t28_prebuilt, sql: harbour_t28_sql}
  - id: T29
    difficulty: 5
    tags: [semi_join, anti_join]
    solutions: {scratch: harbour_t29, prebuilt: harbour_t29_prebuilt, sql: harbour_t29_sql}
  - id: T30
    difficulty: 5
    tags: [children, group]
    solutions: {scratch: harbour_t30, prebuilt: harbour_t30_prebuilt, sql: harbour_t30_sql}
episodes:
  - {id: first-block, tasks: [T1, T2, T3, T4, T5, T6]}
  - {id: groups-and-lookups, tasks: [T7, T8, T9, T10, T11, T12]}
  - {id: across-grains, tasks: [T13, T14, T15, T16, T17, T18]}
  - {id: harder-joins, tasks: [T19, T20, T21, T22, T23, T24]}
  - {id: windows-and-nesting, tasks: [T25, T26, T27, T28, T29, T30]}
