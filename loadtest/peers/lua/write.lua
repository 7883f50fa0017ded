-- A lock peer's write. It trusts the lock, and counts the sale so that a lost update shows.
--
-- KEYS: the item. ARGV: the stock remaining, the quantity.

redis.call('HSET', KEYS[1], 'remaining', ARGV[1])
return redis.call('HINCRBY', KEYS[1], 'sold', ARGV[2])
