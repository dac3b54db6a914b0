- title: Pricing summary
  parameters: "90"
  question: |-
    Take the lines shipped on or before 2 September 1998. For each return flag and line status, in that order, give
    both, then the totals of quantity, extended price, revenue and revenue with tax, then the means of quantity,
    extended price and discount, and the number of lines.
- title: Cheapest supplier
  parameters: "15|BRASS|EUROPE"
  limit: 100
  question: |-
    For parts of size 15 whose type ends in BRASS, find the suppliers in the region EUROPE that offer the part at
    the lowest cost in that region. Give the supplier's balance, name and nation, the part's key and manufacturer,
    and the supplier's address, phone and comment. Keep the first 100 by balance (highest first), nation, supplier
    name and part key.
- title: Unshipped orders
  parameters: "BUILDING|1995-03-15"
  limit: 10
  question: |-
    For orders placed before 15 March 1995 by customers in the BUILDING segment, total the revenue of the lines
    shipped after that day. Give the order key, that revenue, the order date and the shipping priority of the first
    10 by revenue (highest first) and date.
- title: Late orders by priority
  parameters: "1993-07-01"
  question: |-
    Count the orders of the third quarter of 1993 with a line received after its commit date. Give each order
    priority, in order, and its count.
- title: Local revenue
  parameters: "ASIA|1994-01-01"
  question: |-
    For each nation in the region ASIA, give its name and the revenue of the lines ordered in 1994 whose customer
    and supplier are both in that nation, highest first.
- title: Cost of small discounts
  parameters: "1994-01-01|0.06|24"
  question: |-
    Total extended price times discount over the lines shipped in 1994 with a discount from 0.05 to 0.07 and a
    quantity below 24.
- title: Trade between two nations
  parameters: "FRANCE|GERMANY"
  question: |-
    Take the lines shipped in 1995 and 1996 from a supplier in FRANCE to a customer in GERMANY, or the other way.
    Give the supplier's nation, the customer's nation, the year of shipping and the revenue, ordered by the first
    three.
- title: Market share
  parameters: "BRAZIL|AMERICA|ECONOMY ANODIZED STEEL"
  question: |-
    Take the lines for parts of type ECONOMY ANODIZED STEEL that customers in the region AMERICA ordered in 1995 and
    1996. For each year, in order, give the year and the fraction of the revenue that went to suppliers in BRAZIL.
- title: Profit on green parts
  parameters: "green"
  question: |-
    A line's profit is its revenue less its quantity times the supplier's cost for the part. For parts whose name
    contains `green`, give the supplier's nation, the order's year and the profit, by nation and then latest year
    first.
- title: Returned revenue
  parameters: "1993-10-01"
  limit: 20
  question: |-
    Take the lines with return flag R in orders of the last quarter of 1993. For the 20 customers with the most such
    revenue, highest first, give the key, name, that revenue, balance, nation, address, phone and comment.
- title: Important stock
  parameters: "GERMANY|FRACTION"
  question: |-
    Stock is worth its supply cost times its available quantity. Among the stock of suppliers in GERMANY, give the
    key and value of each part that makes up more than the fraction FRACTION of the whole, highest value first.
- title: Late lines by ship mode
  parameters: "MAIL|SHIP|1994-01-01"
  question: |-
    Take the lines sent by MAIL or SHIP and received in 1994 that were shipped before their commit date and received
    after it. For each mode, in order, give the mode, how many belong to orders of priority 1-URGENT or 2-HIGH, and
    how many do not.
- title: Orders for each customer
  parameters: "special|requests"
  question: |-
    Count each customer's orders, leaving out those whose comment has `special` and later `requests`. Give each
    count, zero included, and how many customers have it, by that number and then the count, both descending.
- title: Share of promotions
  parameters: "1995-09-01"
  question: |-
    Which percentage of the revenue shipped in September 1995 came from parts whose type starts with PROMO?
- title: Top supplier
  parameters: "1996-01-01"
  question: |-
    Find the supplier or suppliers with the most revenue shipped in the first quarter of 1996. Give the key, name,
    address, phone and that revenue, by key.
- title: Suppliers for kinds of part
  parameters: "Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9"
  question: |-
    Take the parts of size 3, 9, 14, 19, 23, 36, 45 or 49 that are not of Brand#45 and whose type does not start
    with MEDIUM POLISHED. Give each brand, type and size with its number of distinct suppliers, leaving out those
    whose comment has `Customer` and later `Complaints`. Order by that number descending, then brand, type and size.
- title: Small orders
  parameters: "Brand#23|MED BOX"
  question: |-
    For parts of Brand#23 in the container MED BOX, total the extended price of the lines whose quantity is below a
    fifth of the part's mean quantity, and divide by 7.
- title: Large orders
  parameters: "300"
  limit: 100
  question: |-
    Find the orders whose quantities total more than 300. Give the customer's name and key, the order's key, date
    and total price, and that quantity, for the first 100 by total price (highest first) and date.
- title: Discounted revenue
  parameters: "Brand#12|Brand#23|Brand#34|1|10|20"
  question: |-
    Total the revenue of the lines with ship mode AIR or `AIR REG` and the instruction DELIVER IN PERSON that are
    one of these: Brand#12 in SM CASE, SM BOX, SM PACK or SM PKG, of size 1 to 5 and quantity 1 to 11; Brand#23 in
    MED BAG, MED BOX, MED PKG or MED PACK, of size 1 to 10 and quantity 10 to 20; Brand#34 in LG CASE, LG BOX, LG
    PACK or LG PKG, of size 1 to 15 and quantity 20 to 30.
- title: Suppliers with excess stock
  parameters: "forest|1994-01-01|CANADA"
  question: |-
    Give the name and address, by name, of the suppliers in CANADA that have more of some part whose name starts
    with `forest` available than half of what they shipped of it in 1994. A part that they did not ship then does
    not count.
- title: Suppliers who kept orders waiting
  parameters: "SAUDI ARABIA"
  limit: 100
  question: |-
    Take the orders of status F that have several suppliers, of which just one had lines received after their commit
    date. For such suppliers in SAUDI ARABIA, give the name and the number of those late lines, for the first 100 by
    that number (highest first) and name.
- title: Customers who never ordered
  parameters: "13|31|23|29|30|18|17"
  question: |-
    A country code is the first two characters of a phone number. Among customers with the codes 13, 17, 18, 23, 29,
    30 and 31, take those with no order and a balance above the mean of the positive balances in these codes. For
    each code, in order, give the code, their number and their total balance.
