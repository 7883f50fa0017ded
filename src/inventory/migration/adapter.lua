-- Lets the prelude read a partition that is still in an older format. Format 2 had the shop's id in
-- the field `id`. Format 1 had no `state`, and stored each item as a MessagePack array in the hash `items`.
local stored_format, old_shop_id = unpack(call('HMGET', META, 'format', 'id'))
local is_format_1 = stored_format == '1' or not stored_format and call('EXISTS', STOCK) == 0
shop_id = shop_id or old_shop_id
local OLD_STOCK, NEW_STOCK = PREFIX .. 'items', STOCK

-- Returns the item record in the current format. An unreadable record is returned unchanged.
local function convert_item(old_record)
  local is_readable, record = pcall(function() return pack(ITEM_FORMAT, unpack(cmsgpack.unpack(old_record))) end)
  return is_readable and record or old_record
end

if is_format_1 then
  local newest = call('XREVRANGE', get_segment_key(0), '+', '-', 'COUNT', 1)[1]
  newest_ms, newest_seq = parse_entry_id(newest and newest[1] or '0-0')
  trimmed_ms = tonumber(call('HGET', META, 'trimmed_before_ms')) or 0

  local decode_current_item = decode_item
  STOCK = OLD_STOCK
  decode_item = function(record) return decode_current_item(convert_item(record)) end
end

