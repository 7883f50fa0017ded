-- One cart, all or none, as every script peer sells it: idempotency record, stock and order event.
--
-- KEYS: the idempotency record, the order stream, each line's item. ARGV: each line's SKU and quantity.
-- Returns the HTTP status, each line's stock remaining and the order's id.

local call = redis.call
local format = string.format
local encoded_lines = table.concat(ARGV, '\n')

local record = call('GET', KEYS[1])
if record then
  local recorded_lines, remaining, order_id = cmsgpack.unpack(record)
  if recorded_lines ~= encoded_lines then return { 422, {}, '' } end
  return { 200, remaining, order_id }
end

-- By key, so that two lines of one item add up.
local items = {}
local remaining = {}
for line = 1, #KEYS - 2 do
  local key = KEYS[line + 2]
  local quantity = tonumber(ARGV[2 * line])
  local item = items[key] or call('HMGET', key, 'remaining', 'sold')
  if not item[1] then return { 404, {}, '' } end
  item[1] = item[1] - quantity
  item[2] = item[2] + quantity
  if item[1] < 0 then return { 409, {}, '' } end
  items[key] = item
  remaining[line] = item[1]
end

for key, item in pairs(items) do
  call('HSET', key, 'remaining', format('%d', item[1]), 'sold', format('%d', item[2]))
end
local order_id = call('XADD', KEYS[2], '*', 'lines', encoded_lines)
call('SET', KEYS[1], cmsgpack.pack(encoded_lines, remaining, order_id), 'EX', '86400')
return { 200, remaining, order_id }
