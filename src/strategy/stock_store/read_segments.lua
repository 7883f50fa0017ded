-- Reads all of an item's records at one instant. Those after the first share its Cluster slot.
--
-- KEYS: the first record. Returns {stocked, remaining, sold, generation} for each, or nothing.
local records = {}
for segment = 0, (redis.call('HGET', KEYS[1], 'segments') or 1) - 1 do
  local key = segment == 0 and KEYS[1] or KEYS[1] .. ':' .. segment
  local record = redis.call('HMGET', key, 'stocked', 'remaining', 'sold', 'generation')
  if not record[2] then
    return {}
  end
  records[segment + 1] = { record[1] or 0, record[2], record[3] or 0, record[4] or 0 }
end
return records
