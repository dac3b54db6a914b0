tables:
  retail.customers:
    description: A registered customer
    columns:
      id: BIGINT
      region: VARCHAR
      channel: VARCHAR
      signed_up: DATE
    primary_key: [id]
    fixed: [signed_up]
  retail.products:
    description: Something for sale
    columns:
      id: BIGINT
      name: VARCHAR
      category: VARCHAR
      unit_cost: DECIMAL(10,2)
    primary_key: [id]
  retail.stores:
    description: A shop, or the web site
    columns:
      id: BIGINT
      name: VARCHAR
      floor_m2: BIGINT
    primary_key: [id]
  retail.orders:
    description: One purchase
    columns:
      id: BIGINT
      customer_id: BIGINT
      store_id: BIGINT
      ordered_on: DATE
      shipping_fee: DECIMAL(10,2)
    primary_key: [id]
    foreign_keys:
      - {columns: [customer_id], table: retail.customers}
      - {columns: [store_id], table: retail.stores}
    fixed: [customer_id, ordered_on]
  retail.order_lines:
    description: One product in an order
    columns:
      id: BIGINT
      order_id: BIGINT
      product_id: BIGINT
      quantity: BIGINT
      unit_price: DECIMAL(10,2)
      discount: DECIMAL(10,2)
    primary_key: [id]
    foreign_keys:
      - {columns: [order_id], table: retail.orders}
      - {columns: [product_id], table: retail.products}
  retail.refunds:
    description: Money paid back on an order
    columns:
      id: BIGINT
      order_id: BIGINT
      amount: DECIMAL(10,2)
    primary_key: [id]
    foreign_keys:
      - {columns: [order_id], table: retail.orders}
  retail.events:
    description: One step on the web site
    columns:
      id: BIGINT
      customer_id: BIGINT
      step: VARCHAR
      occurred_at: TIMESTAMP
    primary_key: [id]
    foreign_keys:
      - {columns: [customer_id], table: retail.customers}
  retail.stock_counts:
    description: The units of a product in a store on a day
    columns:
      id: BIGINT
      store_id: BIGINT
      product_id: BIGINT
      counted_on: DATE
      units: BIGINT
    primary_key: [id]
    foreign_keys:
      - {columns: [store_id], table: retail.stores}
      - {columns: [product_id], table: retail.products}
    fixed: [store_id, product_id, counted_on]
