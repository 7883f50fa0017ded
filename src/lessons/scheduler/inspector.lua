-- Returns a lock's value, or the holder named in its hash, and when it expires; or nil if it is free.
local kind = redis.call('TYPE', KEYS[1]).ok
if kind == 'none' then
  return false
end
local value = kind == 'hash' and redis.call('HKEYS', KEYS[1])[1] or redis.call('GET', KEYS[1])
return { value, redis.call('PEXPIRETIME', KEYS[1]) }
