-- An idempotency record is a list of entries, one for each use of a key: see `records/idempotency.rs`.
local lifetime_config

-- For how long after its event an entry is valid: for the retention, and while its order can change.
local function get_lifetime_ms(hold_ms)
  lifetime_config = lifetime_config or call('HMGET', META, 'retention_ms', 'refund_window_ms')
  local retention_ms = tonumber(lifetime_config[1])
  return math.max(retention_ms, hold_ms + (tonumber(lifetime_config[2]) or retention_ms))
end

local function list_valid_entries(record, min_lifetime_ms)
  local entries, offset = {}, 1
  while offset <= #record do
    local hold_seconds, ms = read(ENTRY_FORMAT, record, offset)
    local next_offset = offset + ENTRY_BYTES + string.byte(record, offset + LINE_COUNT_OFFSET - 1) * LINE_BYTES
    if get_now_ms() - ms <= math.max(get_lifetime_ms(hold_seconds * 1000), min_lifetime_ms) then
      entries[#entries + 1] = sub(record, offset, next_offset - 1)
    end
    offset = next_offset
  end
  return entries
end

-- Appends `entry`, and drops those that have expired. An entry of the same event only has its hold extended.
local function merge_entry(record, entry, min_lifetime_ms)
  local kept = {}
  for _, old in ipairs(list_valid_entries(record or '', min_lifetime_ms or MIN_LIFETIME_MS)) do
    if sub(old, EVENT_START, EVENT_END) ~= sub(entry, EVENT_START, EVENT_END) then
      kept[#kept + 1] = old
    else
      local longer = read(ENTRY_FORMAT, old) > read(ENTRY_FORMAT, entry) and old or entry
      entry = sub(longer, 1, EVENT_START - 1) .. sub(old, EVENT_START)
    end
  end
  return table.concat(kept) .. entry
end

-- A generation of records is kept for as long as the longest hold could need it.
local function get_max_hold_ms() return tonumber(call('HGET', META, 'max_hold_ms')) or 0 end

local function raise_max_hold_ms(hold_ms)
  if hold_ms > get_max_hold_ms() then call('HSET', META, 'max_hold_ms', hold_ms) end
end

-- `pairs_list` is request id, entry, request id, entry. None is dropped, since the caller may be
-- about to store a longer retention.
local function merge_entries(pairs_list)
  local ids, merged, hold_end_ms, byte_count = {}, {}, 0, 0
  for i = 1, #pairs_list / 2 do ids[i] = pairs_list[2 * i - 1] end
  local records = get_fields(IDEMPOTENCY_TABLE, ids)
  for i, id in ipairs(ids) do
    local entry = pairs_list[2 * i]
    local hold_seconds, ms = read(ENTRY_FORMAT, entry)
    if hold_seconds > 0 then hold_end_ms = math.max(hold_end_ms, ms + hold_seconds * 1000) end
    local record = merged[id] or records[i]
    merged[id], byte_count = record and merge_entry(record, entry, math.huge) or entry, byte_count + #entry
    pairs_list[2 * i] = merged[id]
  end
  put_fields(IDEMPOTENCY_TABLE, pairs_list, math.floor(byte_count / 128))
  raise_max_hold_ms(hold_end_ms - get_now_ms())
end

