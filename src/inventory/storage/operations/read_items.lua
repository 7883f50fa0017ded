-- Returns the items whose SKUs ARGV[3] lists.

local items = call('HMGET', STOCK, cmsgpack.unpack(ARGV[3]))
for i = 1, #items do items[i] = encode_item_reply(decode_item(items[i])) end
return build_reply(items)
