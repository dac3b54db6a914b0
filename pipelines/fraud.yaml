# A card-fraud feature store on generated data. docs/features.md walks through it.
#
#   rowmake fraud_demo
#   rowmake features explain fraud_model_v2 card_id=C-4471 customer_id=CU-8842

features:
  entities:
    card: {key: card_id, type: VARCHAR, description: A payment card}
    customer: {key: customer_id, type: VARCHAR, description: The person who owns a card}

  views:
    card_velocity:
      description: Recent swipes on a card
      owner: risk
      tags: {team: fraud}
      entities: [card]
      source: {path: out/fraud/card_velocity.parquet, timestamp: event_timestamp, created: created}
      push: card_swipes
      ttl: 2h
      features:
        txn_count_1h: {type: BIGINT, description: Transactions in the last hour}
        txn_count_24h: {type: BIGINT, description: Transactions in the last 24 hours}
        amount_sum_1h: {type: DOUBLE, description: Dollars spent in the last hour}
    customer_profile:
      description: A customer's usual behaviour, from a daily snapshot
      owner: risk
      tags: {team: fraud}
      entities: [customer]
      source: {path: out/fraud/customer_profile.parquet, timestamp: event_timestamp, created: created}
      ttl: 7d
      features:
        avg_amount_30d: {type: DOUBLE, description: Average transaction in dollars over 30 days}
        distinct_merchants_30d: {type: BIGINT, description: Different merchants paid in 30 days}
        home_country: {type: VARCHAR, description: Country of residence}
        chargebacks_lifetime:
          type: BIGINT
          description: Chargebacks ever raised. Null means that the history is unavailable, not zero

  services:
    fraud_model_v2:
      description: What the card-fraud model sees when it scores a swipe
      features: [card_velocity, customer_profile]

  lookups:
    resolve_card:
      description: >-
        Finds the customer who owns a card. Call it first when you have only a card,
        because fraud_model_v2 needs both card_id and customer_id.
      parameters:
        card_id: {type: VARCHAR, description: "A card's id, such as C-4471", example: C-4471}
      sql: SELECT card_id, customer_id FROM 'out/fraud/cards.parquet' WHERE card_id = $card_id
      route: /cards/{card_id}
      text: "{card_id} is owned by {customer_id}"
      not_found: "There is no card {card_id}. Card ids look like C-4471."

  actions:
    push_swipe:
      description: Records a swipe on a card now, which makes its card_velocity features fresh.
      parameters:
        card_id: {type: VARCHAR, description: "A card's id, such as C-7788"}
        amount: {type: DOUBLE, description: The swipe in dollars, default: 25.0}
      reads: [card_velocity]
      # A count goes on from the card's last row only while that row is inside the count's window.
      sql: |
        SELECT $card_id AS card_id,
               now() AS event_timestamp,
               1 + if(event_timestamp > now() - INTERVAL 1 HOUR, txn_count_1h, 0) AS txn_count_1h,
               1 + if(event_timestamp > now() - INTERVAL 24 HOUR, txn_count_24h, 0) AS txn_count_24h,
               round($amount + if(event_timestamp > now() - INTERVAL 1 HOUR, amount_sum_1h, 0), 2) AS amount_sum_1h
        FROM card_velocity
      push: card_swipes
      text: >-
        Recorded a swipe of ${amount} on {card_id}: txn_count_1h is now {txn_count_1h} and amount_sum_1h is
        {amount_sum_1h}. Call explain_features_for_entity to see the card as the model does.

targets:
  fraud_demo:
    description: Generate the fraud demo's data and load it into the online store
    materialize: [card_velocity, customer_profile]

  fraud_data:
    description: 600 cards over 24 hours and 500 customers over 30 days, ending now
    # card_velocity's TTL is two hours, so older data would soon make every card stale.
    max_age: 30m
    outputs: [out/fraud/cards.parquet, out/fraud/card_velocity.parquet, out/fraud/customer_profile.parquet]
    sql: |
      CREATE MACRO noise(id, step, salt, bound) AS (hash(id || '/' || step || '/' || salt) % bound)::BIGINT;
      CREATE TABLE anchor AS SELECT date_trunc('minute', now()) - INTERVAL 5 MINUTE AS latest;

      -- The personas. C-9999 is never generated, and CU-5150 has no card.
      CREATE TABLE pinned_cards (card_id VARCHAR, customer_id VARCHAR, swipes BIGINT, spent DOUBLE, silent_hours INT);
      INSERT INTO pinned_cards VALUES
        ('C-4471', 'CU-8842', 7, 2140.00, 0),  -- a burst of large swipes
        ('C-1002', 'CU-1002', 1,   60.00, 0),  -- the median of everything
        ('C-7788', 'CU-3310', 1,   42.50, 6),  -- no row for six hours
        ('C-3355', 'CU-4402', 1,   71.25, 0);  -- ordinary velocity, risky owner
      CREATE TABLE pinned_customers (customer_id VARCHAR, average DOUBLE, merchants BIGINT, chargebacks BIGINT);
      INSERT INTO pinned_customers VALUES
        ('CU-8842', 58.20, 14, NULL),
        ('CU-1002', 60.00, 15, 0),
        ('CU-3310', 47.80, 11, 0),
        ('CU-5150', 35.10,  6, 0),
        ('CU-4402', 66.40, 18, 4);

      CREATE TABLE cards AS
        FROM pinned_cards UNION ALL BY NAME
        SELECT 'C-' || (2001 + i) AS card_id, 'CU-' || (6001 + i % 495) AS customer_id FROM range(596) t(i);
      CREATE TABLE customers AS
        FROM pinned_customers UNION ALL BY NAME
        SELECT 'CU-' || (6001 + i) AS customer_id FROM range(495) t(i);

      COPY (SELECT card_id, customer_id FROM cards ORDER BY card_id) TO 'out/fraud/cards.parquet';

      COPY (
        SELECT card_id,
               latest - to_hours(hours) AS event_timestamp,
               event_timestamp AS created,
               if(hours = silent_hours, swipes, noise(card_id, hours, 'swipes', 3)) AS txn_count_1h,
               txn_count_1h + if(hours = silent_hours, 10, 4 + noise(card_id, hours, 'day', 13)) AS txn_count_24h,
               if(hours = silent_hours, spent,
                  txn_count_1h * (2000 + noise(card_id, hours, 'cents', 8001)) / 100) AS amount_sum_1h
        FROM cards, anchor, range(24) t(hours)
        WHERE hours >= coalesce(silent_hours, 0)
        ORDER BY card_id, event_timestamp
      ) TO 'out/fraud/card_velocity.parquet';

      COPY (
        SELECT customer_id,
               latest - INTERVAL 3 HOUR - to_days(days) AS event_timestamp,
               event_timestamp AS created,
               coalesce(average, (2500 + noise(customer_id, 0, 'usual', 6501) + noise(customer_id, days, 'drift', 501)) / 100)
                 AS avg_amount_30d,
               coalesce(merchants, 5 + noise(customer_id, 0, 'shops', 19) + noise(customer_id, days, 'shops', 3))
                 AS distinct_merchants_30d,
               if(average IS NULL, ['US', 'US', 'US', 'GB', 'DE', 'FR', 'IN', 'BR'][1 + noise(customer_id, 0, 'home', 8)], 'US')
                 AS home_country,
               if(average IS NULL, greatest(0, noise(customer_id, 0, 'disputes', 12) - 9), chargebacks)
                 AS chargebacks_lifetime
        FROM customers, anchor, range(30) t(days)
        ORDER BY customer_id, event_timestamp
      ) TO 'out/fraud/customer_profile.parquet';
