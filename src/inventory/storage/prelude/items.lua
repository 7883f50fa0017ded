-- Returns an item as a table of its fields, or the code with which requests for it are refused.
local function decode_item(record)
  if not record then return 'unknown_sku' end
  if #record ~= ITEM_BYTES then return 'damaged' end
  local item = { read(ITEM_FORMAT, record) }
  -- Any bytes decode as numbers, but corrupt ones are unlikely to satisfy this invariant.
  return item[STOCKED] - item[SOLD] - item[HELD] == item[REMAINING] and item or 'damaged'
end

local function add_item(sku, record)
  call('HSET', STOCK, sku, record)
  call('ZADD', SKUS, 0, sku)
  register_key(STOCK)
  register_key(SKUS)
end

-- `pairs_list` is expiry time, order id, expiry time, order id.
local function add_holds(pairs_list)
  call('ZADD', HOLDS, unpack(pairs_list))
  register_key(HOLDS)
end

-- When the first open hold expires, or 0 if there is none.
local function get_next_expiry_ms() return tonumber(call('ZRANGE', HOLDS, '0', '0', 'WITHSCORES')[2]) or 0 end

-- Converts a result of decode_item into a code and a record.
local function encode_item_reply(item)
  return type(item) == 'table' and { 'found', pack(ITEM_FORMAT, unpack(item)) } or { item, '' }
end

-- Loads the items and the buyer counts that these two lists name. Also returns a function that
-- saves those that have changed.
local function load_stock(skus, buyer_fields)
  skus, buyer_fields = { cmsgpack.unpack(skus) }, { cmsgpack.unpack(buyer_fields) }
  local stored_items = #skus > 0 and call('HMGET', STOCK, unpack(skus))
  local stored_counts = get_fields('buyers', buyer_fields)
  local items, bought = {}, {}
  for i = 1, #skus do items[i] = decode_item(stored_items[i]) end
  for i = 1, #buyer_fields do bought[i] = stored_counts[i] and tonumber(stored_counts[i]) or 0 end
  local bought_before = { unpack(bought) }
  return items, bought, function()
    local item_pairs, buyer_pairs, length = {}, {}, 0
    for i = 1, #skus do
      local record = items[i][REMAINING] and pack(ITEM_FORMAT, unpack(items[i]))
      if record and record ~= stored_items[i] then
        item_pairs[length + 1], item_pairs[length + 2], length = skus[i], record, length + 2
      end
    end
    for i = 1, #buyer_fields do
      if bought[i] ~= bought_before[i] then
        buyer_pairs[#buyer_pairs + 1] = buyer_fields[i]
        buyer_pairs[#buyer_pairs + 1] = string.format('%d', bought[i])
      end
    end
    if length > 0 then call('HSET', STOCK, unpack(item_pairs)) end
    put_fields('buyers', buyer_pairs)
  end
end

