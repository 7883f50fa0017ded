-- Replaces an item's records. Those after the first share its Cluster slot.
--
-- KEYS: the first record. ARGV: the new generation, then each new record's units.
local function build_key(segment)
  return segment == 0 and KEYS[1] or KEYS[1] .. ':' .. segment
end

for segment = 0, (redis.call('HGET', KEYS[1], 'segments') or 1) - 1 do
  redis.call('DEL', build_key(segment))
end
local segments = #ARGV - 1
for segment = 0, segments - 1 do
  local units = ARGV[segment + 2]
  redis.call('HSET', build_key(segment),
    'stocked', units, 'remaining', units, 'sold', 0, 'generation', ARGV[1])
end
if segments > 1 then
  redis.call('HSET', KEYS[1], 'segments', segments)
end
