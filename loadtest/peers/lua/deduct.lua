-- One sale, as every script peer makes it: idempotency record, stock and order event.
--
-- KEYS: the item, the idempotency record, the order stream. ARGV: the SKU, the quantity.
-- Returns the HTTP status, the stock remaining and the order's id.

local call = redis.call
local quantity = tonumber(ARGV[2])

local record = call('GET', KEYS[2])
if record then
  local recorded_quantity, remaining, order_id = cmsgpack.unpack(record)
  if recorded_quantity ~= quantity then return { 422, 0, '' } end
  return { 200, remaining, order_id }
end

local item = call('HMGET', KEYS[1], 'remaining', 'sold')
if not item[1] then return { 404, 0, '' } end
local remaining = item[1] - quantity
if remaining < 0 then return { 409, 0, '' } end

-- Redis would format a plain number as a float, which is much slower.
call('HSET', KEYS[1], 'remaining', string.format('%d', remaining), 'sold', string.format('%d', item[2] + quantity))
local order_id = call('XADD', KEYS[3], '*', 'sku', ARGV[1], 'quantity', ARGV[2])
call('SET', KEYS[2], cmsgpack.pack(quantity, remaining, order_id), 'EX', '86400')
return { 200, remaining, order_id }
