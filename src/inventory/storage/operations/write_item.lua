-- Creates, resets or changes one item. Returns a status and the item.
--
-- ARGV[3] is the action and ARGV[4] the SKU. They are followed by the stock, the limit and the
-- opening and closing times ('' keeps the current value), a digest of those four, the partition's
-- maximum number of items (0 for no limit), and the event.

local action, sku = ARGV[3], ARGV[4]
local stock, creation_digest, max_items = tonumber(ARGV[5]), tonumber(ARGV[9]), tonumber(ARGV[10])

local item = decode_item(call('HGET', STOCK, sku))
local exists = type(item) == 'table'
local function build_item_reply(status) return build_reply({ status, encode_item_reply(item) }) end

if action == 'create' and exists then
  return build_item_reply(item[CREATION_DIGEST] == creation_digest and 'unchanged' or 'item_exists')
end
local is_new = action == 'reset' or (action == 'create' and item == 'unknown_sku')
if is_new then
  if max_items > 0 and call('ZCARD', SKUS) >= max_items then return build_item_reply('too_many_items') end
  local reset_count = exists and (item[RESET_COUNT] + 1) % 2 ^ 24 or 0
  item = decode_item(string.rep('\0', ITEM_BYTES))
  item[STOCKED], item[REMAINING] = stock, stock
  item[RESET_COUNT] = reset_count
  item[CREATION_DIGEST] = creation_digest
elseif not exists then
  return build_item_reply('unchanged')
end

item[LIMIT] = tonumber(ARGV[6]) or item[LIMIT]
item[OPENS_MS] = tonumber(ARGV[7]) or item[OPENS_MS]
item[CLOSES_MS] = tonumber(ARGV[8]) or item[CLOSES_MS]
if item[CLOSES_MS] > 0 and item[CLOSES_MS] <= item[OPENS_MS] then return build_item_reply('empty_window') end

local ms, seq = allocate_entry_id()
append_entry(ms, seq, ARGV[11])
add_item(sku, pack(ITEM_FORMAT, unpack(item)))
save_state()
return build_item_reply('written')
