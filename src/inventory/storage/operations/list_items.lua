-- Returns a page of items in SKU order, the newest entry's id and the number of open holds.
--
-- ARGV[3] is the SKU to start after, and ARGV[4] how many to return.

local page = {}
for i, sku in ipairs(call('ZRANGE', SKUS, '(' .. ARGV[3], '+', 'BYLEX', 'LIMIT', 0, ARGV[4])) do
  page[i] = { sku, encode_item_reply(decode_item(call('HGET', STOCK, sku))) }
end
-- From the stream and not from `state`, so that the audit sees an entry that does not belong.
local newest = call('XREVRANGE', get_segment_key(segment), '+', '-', 'COUNT', 1)[1]
local newest_id = newest and { parse_entry_id(newest[1]) } or { newest_ms, newest_seq }
return build_reply({ page, newest_id, call('ZCARD', HOLDS) })
