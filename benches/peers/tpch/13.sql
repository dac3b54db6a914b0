SELECT order_count, count(*) AS customer_count
FROM (
    SELECT c_custkey, count(o_orderkey) AS order_count
    FROM customer LEFT JOIN orders ON o_custkey = c_custkey AND o_comment NOT LIKE '%special%requests%'
    GROUP BY 1
)
GROUP BY 1
ORDER BY customer_count DESC, order_count DESC
