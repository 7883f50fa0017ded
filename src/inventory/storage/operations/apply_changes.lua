-- Writes changes to orders that the client has decided (`domain/order.rs`). Each is written only
-- if its order is still as the client read it, so two that race cannot both be written.
--
-- ARGV[3] to ARGV[6] list the SKUs, the buyer counts, the orders and the request ids that the
-- changes name. ARGV[7] is their events, and ARGV[8] the changes. ARGV[9] is 1 if a full Redis
-- must take them. Returns 'applied', 'stale' or 'damaged' for each.

local items, bought, save_stock = load_stock(ARGV[3], ARGV[4])
local order_ids, request_ids = { cmsgpack.unpack(ARGV[5]) }, { cmsgpack.unpack(ARGV[6]) }
local records = get_fields('orders', order_ids)
local idempotency_records = get_fields(IDEMPOTENCY_TABLE, request_ids)
local events, changes = ARGV[7], ARGV[8]

-- A delta is an item index, a buyer index, and the changes to the item's STOCKED, SOLD and HELD.
local function apply_deltas(deltas)
  -- Refuses to return more units than are sold or held.
  for offset = 1, #deltas, 5 do
    local item = items[deltas[offset]]
    if not item[SOLD] or item[SOLD] + deltas[offset + 3] < 0 or item[HELD] + deltas[offset + 4] < 0 then
      return false
    end
  end
  for offset = 1, #deltas, 5 do
    local index, buyer, stocked, sold, held = unpack(deltas, offset, offset + 4)
    local item = items[index]
    item[STOCKED], item[SOLD], item[HELD] = item[STOCKED] + stocked, item[SOLD] + sold, item[HELD] + held
    item[REMAINING] = item[REMAINING] + stocked - sold - held
    if buyer > 0 then bought[buyer] = bought[buyer] + sold + held end
  end
  return true
end

local results, applied_events, order_pairs, idempotency_pairs, expiry_by_order = {}, {}, {}, {}, {}
local ms, seq
local offset, event_start, position = 0, 1, 0
while offset >= 0 do
  -- `order` and `request` index their lists, or are 0. `entry` is for the event at `entry_position`
  -- within the change, and lacks its header. If that is negative, it is complete, and extends another.
  local next_offset, seen_entry, read_ms, order, old_record, record, expires_ms, request, old_idempotency,
    entry, entry_position, deltas, line_count, event_end = cmsgpack.unpack_limit(changes, 13, offset)

  -- A failover may have undone what was read. A change made since may have been trimmed again.
  local result = 'stale'
  if has_entry(seen_entry) and read_ms >= trimmed_ms and (records[order] or '') == old_record
    and (entry_position < 0 or (idempotency_records[request] or '') == old_idempotency) then
    result = apply_deltas({ cmsgpack.unpack(deltas) }) and 'applied' or 'damaged'
  end

  if result == 'applied' and event_end >= event_start then
    if not ms then ms, seq = allocate_entry_id() end
    applied_events[#applied_events + 1] = sub(events, event_start, event_end)
    -- A later change of this batch may have the same order or the same key.
    if record ~= old_record then
      records[order] = record
      order_pairs[#order_pairs + 1], order_pairs[#order_pairs + 2] = order_ids[order], record
    end
    if request > 0 then
      if entry_position >= 0 then entry = pack(ENTRY_FORMAT, 0, ms, seq, position + entry_position, 0) .. entry end
      idempotency_records[request] = merge_entry(idempotency_records[request], entry)
      idempotency_pairs[#idempotency_pairs + 1] = request_ids[request]
      idempotency_pairs[#idempotency_pairs + 1] = idempotency_records[request]
    end
    if order > 0 then expiry_by_order[order] = expires_ms end
    position = position + line_count
  end
  offset, event_start, results[#results + 1] = next_offset, event_end + 1, result
end

if ms then
  local open_holds, ended_holds, hold_end_ms = {}, {}, 0
  for order, expires_ms in pairs(expiry_by_order) do
    if expires_ms > 0 then
      open_holds[#open_holds + 1], open_holds[#open_holds + 2] = string.format('%d', expires_ms), order_ids[order]
      hold_end_ms = math.max(hold_end_ms, expires_ms)
    else
      ended_holds[#ended_holds + 1] = order_ids[order]
    end
  end
  if ARGV[9] == '1' then ignore_maxmemory() end
  append_entry(ms, seq, table.concat(applied_events))
  save_stock()
  -- An extended hold's record contains its whole order.
  put_fields('orders', order_pairs, math.floor(#table.concat(order_pairs) / 128))
  put_fields(IDEMPOTENCY_TABLE, idempotency_pairs)
  if #open_holds > 0 then
    add_holds(open_holds)
    raise_max_hold_ms(hold_end_ms - ms + 1000)
  end
  if #ended_holds > 0 and call('ZREM', HOLDS, unpack(ended_holds)) > 0 and call('EXISTS', HOLDS) == 0 then
    delete_key(HOLDS)
  end
  save_state()
end
return build_reply(results)
