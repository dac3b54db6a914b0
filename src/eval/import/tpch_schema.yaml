tables:
  tpch.region:
    columns:
      r_regionkey: BIGINT
      r_name: VARCHAR
      r_comment: VARCHAR
    primary_key: [r_regionkey]
  tpch.nation:
    columns:
      n_nationkey: BIGINT
      n_name: VARCHAR
      n_regionkey: BIGINT
      n_comment: VARCHAR
    primary_key: [n_nationkey]
    foreign_keys:
      - {columns: [n_regionkey], table: tpch.region}
  tpch.part:
    columns:
      p_partkey: BIGINT
      p_name: VARCHAR
      p_mfgr: VARCHAR
      p_brand: VARCHAR
      p_type: VARCHAR
      p_size: BIGINT
      p_container: VARCHAR
      p_retailprice: "DECIMAL(15,2)"
      p_comment: VARCHAR
    primary_key: [p_partkey]
  tpch.supplier:
    columns:
      s_suppkey: BIGINT
      s_name: VARCHAR
      s_address: VARCHAR
      s_nationkey: BIGINT
      s_phone: VARCHAR
      s_acctbal: "DECIMAL(15,2)"
      s_comment: VARCHAR
    primary_key: [s_suppkey]
    foreign_keys:
      - {columns: [s_nationkey], table: tpch.nation}
  tpch.partsupp:
    columns:
      ps_partkey: BIGINT
      ps_suppkey: BIGINT
      ps_availqty: BIGINT
      ps_supplycost: "DECIMAL(15,2)"
      ps_comment: VARCHAR
    primary_key: [ps_partkey, ps_suppkey]
    foreign_keys:
      - {columns: [ps_partkey], table: tpch.part}
      - {columns: [ps_suppkey], table: tpch.supplier}
  tpch.customer:
    columns:
      c_custkey: BIGINT
      c_name: VARCHAR
      c_address: VARCHAR
      c_nationkey: BIGINT
      c_phone: VARCHAR
      c_acctbal: "DECIMAL(15,2)"
      c_mktsegment: VARCHAR
      c_comment: VARCHAR
    primary_key: [c_custkey]
    foreign_keys:
      - {columns: [c_nationkey], table: tpch.nation}
  tpch.orders:
    columns:
      o_orderkey: BIGINT
      o_custkey: BIGINT
      o_orderstatus: VARCHAR
      o_totalprice: "DECIMAL(15,2)"
      o_orderdate: DATE
      o_orderpriority: VARCHAR
      o_clerk: VARCHAR
      o_shippriority: BIGINT
      o_comment: VARCHAR
    primary_key: [o_orderkey]
    foreign_keys:
      - {columns: [o_custkey], table: tpch.customer}
  tpch.lineitem:
    columns:
      l_orderkey: BIGINT
      l_partkey: BIGINT
      l_suppkey: BIGINT
      l_linenumber: BIGINT
      l_quantity: "DECIMAL(15,2)"
      l_extendedprice: "DECIMAL(15,2)"
      l_discount: "DECIMAL(15,2)"
      l_tax: "DECIMAL(15,2)"
      l_returnflag: VARCHAR
      l_linestatus: VARCHAR
      l_shipdate: DATE
      l_commitdate: DATE
      l_receiptdate: DATE
      l_shipinstruct: VARCHAR
      l_shipmode: VARCHAR
      l_comment: VARCHAR
    primary_key: [l_orderkey, l_linenumber]
    foreign_keys:
      - {columns: [l_orderkey], table: tpch.orders}
      - {columns: [l_partkey], table: tpch.part}
      - {columns: [l_suppkey], table: tpch.supplier}
      - {columns: [l_partkey, l_suppkey], table: tpch.partsupp}
