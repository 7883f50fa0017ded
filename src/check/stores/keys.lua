-- The keys in ARGV, or all keys if it is empty, in every database. Each row has the database, the name,
-- a digest of the value, the key's expiry in Unix milliseconds, and the hash fields that expire.
local MAX_FIELDS = 1000
local rows = {}

local function list_expiring_fields(key)
  if redis.call('TYPE', key).ok ~= 'hash' or redis.call('HLEN', key) > MAX_FIELDS then
    return {}
  end
  local fields = redis.call('HKEYS', key)
  -- Before Redis 7.4 this is an error, which has no elements.
  local expiries = redis.pcall('HPEXPIRETIME', key, 'FIELDS', #fields, unpack(fields))
  local expiring = {}
  for index, expiry in ipairs(expiries) do
    if expiry > 0 then
      expiring[#expiring + 1] = { fields[index], expiry }
    end
  end
  return expiring
end

for database in redis.call('INFO', 'keyspace'):gmatch('db(%d+):') do
  redis.call('SELECT', database)
  for _, key in ipairs(#ARGV > 0 and ARGV or redis.call('KEYS', '*')) do
    local value = redis.call('DUMP', key)
    if value then
      local expiry = redis.call('PEXPIRETIME', key)
      rows[#rows + 1] = { tonumber(database), key, redis.sha1hex(value), expiry, list_expiring_fields(key) }
    end
  end
end
return rows
