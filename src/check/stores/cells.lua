-- The parts of the keys in ARGV, or of all keys: a string, a field of a hash, a score, a member, or the
-- size of a collection. Each row has the key, the part's name and its value.
local MAX_PARTS = 100000
local SIZE_COMMANDS = { list = 'LLEN', set = 'SCARD', zset = 'ZCARD', hash = 'HLEN', stream = 'XLEN' }
local rows = {}

local function add_fields(key, fields)
  for index = 1, #fields, 2 do
    rows[#rows + 1] = { key, 'field ' .. fields[index], fields[index + 1] }
  end
end

local function add_collection(key, kind)
  local size = redis.call(SIZE_COMMANDS[kind], key)
  rows[#rows + 1] = { key, 'size', tostring(size) }
  if size > MAX_PARTS then
    rows[#rows + 1] = { key, 'length', '#' .. size }
  elseif kind == 'hash' then
    add_fields(key, redis.call('HGETALL', key))
  elseif kind == 'zset' then
    add_fields(key, redis.call('ZRANGE', key, 0, -1, 'WITHSCORES'))
  elseif kind == 'stream' then
    for _, entry in ipairs(redis.call('XRANGE', key, '-', '+')) do
      rows[#rows + 1] = { key, 'member', table.concat(entry[2], ' ') }
    end
  else
    for _, member in ipairs(kind == 'set' and redis.call('SMEMBERS', key) or redis.call('LRANGE', key, 0, -1)) do
      rows[#rows + 1] = { key, 'member', member }
    end
  end
end

for database in redis.call('INFO', 'keyspace'):gmatch('db(%d+):') do
  redis.call('SELECT', database)
  for _, key in ipairs(#ARGV > 0 and ARGV or redis.call('KEYS', '*')) do
    local kind = redis.call('TYPE', key).ok
    if kind == 'string' then
      rows[#rows + 1] = { key, '', redis.call('GET', key) }
    elseif SIZE_COMMANDS[kind] then
      add_collection(key, kind)
    end
  end
end
return rows
