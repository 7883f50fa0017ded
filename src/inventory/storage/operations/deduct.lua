-- The one deduction script: decides a batch of sales, holds and adjustments, in order.
--
-- ARGV[3] has the batch's parameters. ARGV[4] to ARGV[6] list the SKUs, the buyer counts and the
-- request ids that it names. ARGV[7] is the requests' events, and ARGV[8] the requests.
-- Returns the fields of `DeductOutput` in `deduct.rs`.

local partition, min_lifetime_ms, max_stock, max_holds, hold_limit_seconds = cmsgpack.unpack(ARGV[3])
local items, bought, save_stock = load_stock(ARGV[4], ARGV[5])
local ids, events, requests = { cmsgpack.unpack(ARGV[6]) }, ARGV[7], ARGV[8]
local records = get_fields(IDEMPOTENCY_TABLE, ids)

-- Returns the entries of `record` that a request must not ignore, concatenated, and the number of
-- valid entries. `identity` is the request's own entry from its kind to its tags.
local function find_earlier_uses(record, identity, item)
  local own_tags, found, entries = {}, '', list_valid_entries(record or '', min_lifetime_ms)
  for offset = TAGS_OFFSET - KIND_OFFSET + 1, #identity, TAG_BYTES do
    own_tags[sub(identity, offset, offset + TAG_BYTES - 1)] = true
  end
  for _, entry in ipairs(entries) do
    local kind, line_count = string.byte(entry, KIND_OFFSET, LINE_COUNT_OFFSET)
    local is_related = kind == KEY_VOIDED_KIND or kind == CART_KIND and string.byte(identity) == CART_KIND
    for offset = TAGS_OFFSET, TAGS_OFFSET + line_count * TAG_BYTES - 1, TAG_BYTES do
      is_related = is_related or own_tags[sub(entry, offset, offset + TAG_BYTES - 1)]
    end
    local _, _, _, _, reset_count = read(ENTRY_FORMAT, entry)
    if is_related and reset_count == (item[RESET_COUNT] or reset_count) then found = found .. entry end
  end
  return found, #entries
end

-- The indexes of the decisions that would be different if the open holds ended.
local decisions, blocked_by_holds = {}, {}
local function mark_blocked_by_holds() blocked_by_holds[#blocked_by_holds + 1] = #decisions end

-- Adds units to an item's SOLD or HELD. Returns the units that remain, or nil and a refusal.
local function take_units(counter, index, quantity, buyer)
  local item = items[index]
  local remaining, limit = item[REMAINING], item[LIMIT]
  -- For an unknown or damaged item, `item` is the refusal code.
  if not remaining then return nil, item end
  if item[OPENS_MS] + item[CLOSES_MS] > 0 then
    get_now_ms()
    if wall_ms < item[OPENS_MS] or item[CLOSES_MS] > 0 and wall_ms >= item[CLOSES_MS] then return nil, 'sale_closed' end
  end
  if limit > 0 and buyer == 0 then return nil, 'buyer_required' end
  local over_limit = limit > 0 and bought[buyer] + quantity - limit or 0
  if over_limit > 0 or remaining < quantity then
    if item[HELD] >= (over_limit > 0 and over_limit or quantity - remaining) then mark_blocked_by_holds() end
    return nil, over_limit > 0 and 'limit_reached' or 'sold_out'
  end
  remaining = remaining - quantity
  item[REMAINING], item[counter] = remaining, item[counter] + quantity
  if buyer > 0 then bought[buyer] = bought[buyer] + quantity end
  return remaining
end

-- Takes all the lines, or none. `cart` has three values for each, the arguments of take_units.
local function take_cart(counter, cart)
  local remaining = {}
  for line = 1, #cart / 3 do
    local refusal
    remaining[line], refusal = take_units(counter, cart[3 * line - 2], cart[3 * line - 1], cart[3 * line])
    if refusal then
      for offset = 1, 3 * (line - 1), 3 do take_units(counter, cart[offset], -cart[offset + 1], cart[offset + 2]) end
      return nil, { refusal, line - 1 }
    end
  end
  return remaining
end

local function adjust_stock(item, delta, expected_stocked)
  if not item[REMAINING] then return nil, item end
  if expected_stocked >= 0 and expected_stocked ~= item[STOCKED] then return nil, 'stock_changed' end
  if delta < 0 and item[REMAINING] + delta < 0 then
    if item[REMAINING] + item[HELD] + delta >= 0 then mark_blocked_by_holds() end
    return nil, 'below_zero'
  end
  if item[STOCKED] + delta > max_stock then return nil, 'too_much_stock' end
  item[STOCKED], item[REMAINING] = item[STOCKED] + delta, item[REMAINING] + delta
  return math.max(0, item[REMAINING])
end

local unpack_values, entry_format = cmsgpack.unpack_limit, ENTRY_FORMAT .. 'c0' .. REMAINING_FORMAT
local record_pairs, new_holds, max_hold_seconds, accepted_events = {}, {}, 0, nil
local ms, seq, open_holds, has_earlier_uses
local offset, decision_count, pair_length, position, event_start = 0, 0, 0, 0, 1
while offset >= 0 do
  -- `counter` is the item's field that grows: STOCKED, SOLD or HELD. `id` indexes `ids`, and so
  -- does `alias`, whose record is only read.
  local next_offset, counter, hold_seconds, expected_stocked, event_end, id, alias, identity,
    index, quantity, buyer, other_lines = unpack_values(requests, 11, offset)

  local remaining, decision
  if records[id] or records[alias] then
    local earlier, entry_count = find_earlier_uses(records[id], identity, items[index])
    earlier = earlier .. find_earlier_uses(records[alias], identity, items[index])
    has_earlier_uses = true
    decision = earlier ~= '' and { earlier } or entry_count >= MAX_KEY_USES and 'key_overused'
  end
  if not decision and hold_seconds > hold_limit_seconds then decision = 'hold_too_long' end
  if not decision and counter == HELD and max_holds > 0 then
    open_holds = open_holds or call('ZCARD', HOLDS)
    decision = open_holds + #new_holds / 2 >= max_holds and 'too_many_holds'
  end
  if not decision then
    if other_lines ~= '' then
      remaining, decision = take_cart(counter, { index, quantity, buyer, cmsgpack.unpack(other_lines) })
    elseif counter == STOCKED then
      remaining, decision = adjust_stock(items[index], quantity, expected_stocked)
    else
      remaining, decision = take_units(counter, index, quantity, buyer)
    end
  end

  if remaining then
    if not ms then ms, seq = allocate_entry_id() end
    local line_count = other_lines == '' and 1 or #remaining
    local reset_count = items[index][RESET_COUNT]
    local record = line_count == 1
      and pack(entry_format, hold_seconds, ms, seq, position, reset_count, identity, remaining)
      or pack(entry_format .. string.rep(REMAINING_FORMAT, line_count - 1), hold_seconds, ms, seq, position,
        reset_count, identity, unpack(remaining))
    if records[id] then record = merge_entry(records[id], record) end
    -- A later request of this batch may have the same key.
    records[id] = record
    record_pairs[pair_length + 1], record_pairs[pair_length + 2], pair_length = ids[id], record, pair_length + 2
    if counter == HELD then
      max_hold_seconds = math.max(max_hold_seconds, hold_seconds)
      new_holds[#new_holds + 1] = string.format('%d', ms + hold_seconds * 1000)
      new_holds[#new_holds + 1] = string.format('%d-%d-%d-%d', partition, ms, seq, position)
    end
    if accepted_events then accepted_events[#accepted_events + 1] = sub(events, event_start, event_end) end
    position = position + line_count
  else
    -- From the first refusal on, the accepted events must be copied one by one.
    accepted_events = accepted_events or { sub(events, 1, event_start - 1) }
  end
  offset, decision_count, event_start = next_offset, decision_count + 1, event_end + 1
  decisions[decision_count] = remaining or decision
end

local is_blocked = #blocked_by_holds > 0
local next_expiry_ms = is_blocked and get_next_expiry_ms() or 0

if ms then
  append_entry(ms, seq, accepted_events and table.concat(accepted_events) or events)
  save_stock()
  -- A cart's record grows with its lines.
  put_fields(IDEMPOTENCY_TABLE, record_pairs, math.max(0, math.floor((position - pair_length / 2) / 4)))
  if #new_holds > 0 then
    add_holds(new_holds)
    save_clock_skew()
    raise_max_hold_ms(max_hold_seconds * 1000)
  end
  save_state()
end
local clock_skew = (max_hold_seconds > 0 or has_earlier_uses) and get_clock_skew() or { 0, 0 }
return build_reply({ is_blocked and get_now_ms() or 0, next_expiry_ms, clock_skew, blocked_by_holds, decisions })
