-- Reads stock records, unless one has already seen a token as high as the holder's.
--
-- KEYS: the records. ARGV: the holder's stamp for each, which is `TOKEN:ID`.
-- Returns nil if a record is missing. Otherwise the generation, each record's remaining units, and
-- a list of {index, highest token} for the records that refuse. If any does, nothing is changed.
local function parse_token(stamp)
  return tonumber(string.match(stamp or '', '^%d+')) or 0
end

local generation, remaining, refusals = 0, {}, {}
for i, key in ipairs(KEYS) do
  local record = redis.call('HMGET', key, 'generation', 'remaining', 'fence')
  if not record[2] then return nil end
  generation, remaining[i] = record[1] or 0, record[2]
  -- An equal token is refused too: after a failover, two holders can have the same one.
  local highest = parse_token(record[3])
  if parse_token(ARGV[i]) <= highest and ARGV[i] ~= record[3] then
    table.insert(refusals, { i - 1, highest })
  end
end
if #refusals == 0 then
  for i, key in ipairs(KEYS) do
    redis.call('HSET', key, 'fence', ARGV[i])
  end
end
return { generation, remaining, refusals }
