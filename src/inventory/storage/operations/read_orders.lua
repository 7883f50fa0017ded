-- Reads idempotency records, order records, and the stream entries that placed those orders.
--
-- ARGV[3] lists request ids, and ARGV[4] orders. With ARGV[5] and ARGV[6] it reads expired holds
-- instead, with that offset and limit. It may read only the first orders.

local MAX_REPLY_BYTES = 1024 * 1024

local request_ids, ids = { cmsgpack.unpack(ARGV[3]) }, { cmsgpack.unpack(ARGV[4]) }
if ARGV[5] then ids = call('ZRANGE', HOLDS, '-inf', get_now_ms(), 'BYSCORE', 'LIMIT', ARGV[5], ARGV[6]) end

local records, orders, entries, seen, bytes = get_fields('orders', ids), {}, {}, {}, 0
for i = 1, #ids do
  local entry_id, ms = string.match(ids[i], '^%d+%-((%d+)%-%d+)%-')
  if entry_id and not seen[entry_id] then
    if bytes > MAX_REPLY_BYTES then break end
    local entry = call('XRANGE', get_segment_key(find_segment(tonumber(ms))), entry_id, entry_id)[1]
    if entry then entries[#entries + 1], bytes = { entry_id, entry[2][1], entry[2][2] }, bytes + #entry[2][2] end
    seen[entry_id] = true
  end
  orders[i] = { ids[i], records[i] or '' }
end

local idempotency_records = get_fields(IDEMPOTENCY_TABLE, request_ids)
for i = 1, #request_ids do idempotency_records[i] = idempotency_records[i] or '' end
local refund_window_ms, retention_ms = unpack(call('HMGET', META, 'refund_window_ms', 'retention_ms'))
refund_window_ms = tonumber(refund_window_ms) or tonumber(retention_ms)
return build_reply({
  get_now_ms(), get_clock_skew(), trimmed_ms, refund_window_ms, idempotency_records, orders, entries,
})
