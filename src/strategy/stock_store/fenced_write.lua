-- Writes all the records if each still has the holder's stamp, and otherwise none. Only a read with
-- a higher token replaces a stamp.
--
-- KEYS: the records. ARGV: the generation that was read; then for each record its stamp, its new
-- remaining units and the units sold; then the next holder's stamp, if there is one.
for i, key in ipairs(KEYS) do
  local record = redis.call('HMGET', key, 'generation', 'fence')
  if (record[1] or '0') ~= ARGV[1] then return 'reset' end
  if record[2] ~= ARGV[3 * i - 1] then return 'overtaken' end
end
local next_stamp = ARGV[3 * #KEYS + 2]
for i, key in ipairs(KEYS) do
  redis.call('HSET', key, 'remaining', ARGV[3 * i], 'fence', next_stamp or ARGV[3 * i - 1])
  redis.call('HINCRBY', key, 'sold', ARGV[3 * i + 1])
end
return 'written'
