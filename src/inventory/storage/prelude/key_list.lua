-- The field `keys` of `meta` lists every key that the partition has, as MessagePack strings. Redis
-- treats a deleted or evicted key as an empty one, so only this list can show the loss.
local STOCK, SKUS, HOLDS, SEGMENTS = PREFIX .. 'stock', PREFIX .. 'skus', PREFIX .. 'holds', PREFIX .. 'segments'

local function save_key_list(list)
  key_list = list
  call('HSET', META, 'keys', list)
end

local function register_key(key)
  local packed = cmsgpack.pack(key)
  if key_list and not string.find(key_list, packed, 1, true) then save_key_list(key_list .. packed) end
end

-- Returns 1 if the key existed, or else 0.
local function delete_key(key)
  local deleted_count = call('UNLINK', key)
  local first, last = string.find(key_list or '', cmsgpack.pack(key), 1, true)
  if first then save_key_list(sub(key_list, 1, first - 1) .. sub(key_list, last + 1)) end
  return deleted_count
end

-- Without a list, `meta` itself was lost.
local function list_lost_keys()
  if not key_list then return { META } end
  local keys, lost_keys = { cmsgpack.unpack(key_list) }, {}
  if call('EXISTS', unpack(keys)) == #keys then return lost_keys end
  for _, key in ipairs(keys) do
    if call('EXISTS', key) == 0 then lost_keys[#lost_keys + 1] = key end
  end
  return lost_keys
end

