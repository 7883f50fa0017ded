-- The stream of events is split into segments, each named after the time of its first entry.
local function get_segment_key(start_ms)
  return PREFIX .. (start_ms == 0 and 'events' or string.format('events:%d', start_ms))
end

-- Returns nil for a key that is not a segment.
local function parse_segment_key(key)
  local start_ms = string.match(sub(key, #PREFIX + 1), '^events:?(%d*)$')
  return start_ms and (tonumber(start_ms) or 0)
end

local function append_segment_keys(keys)
  for _, start_ms in ipairs(call('ZRANGE', SEGMENTS, 0, -1)) do
    keys[#keys + 1] = get_segment_key(tonumber(start_ms))
  end
  return keys
end

local function find_segment(ms)
  if ms >= segment then return segment end
  return tonumber(call('ZRANGE', SEGMENTS, ms, '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, 1)[1]) or 0
end

local function parse_entry_id(id)
  local ms, seq = string.match(id, '(%d+)-(%d+)')
  return tonumber(ms), tonumber(seq)
end

-- Whether this history includes an entry. A Redis that rolled back and then sold again has later
-- entries, so comparing ids would not be enough.
local function has_entry(id)
  -- A caller is usually only a few batches behind.
  if string.find(recent_ids, ' ' .. id .. ' ', 1, true) then return true end
  local ms, seq = parse_entry_id(id)
  return ms == newest_ms and seq == newest_seq or ms == 0 or ms < trimmed_ms
    or call('XRANGE', get_segment_key(find_segment(ms)), id, id)[1] ~= nil
end

local function allocate_entry_id()
  local ms = get_now_ms()
  if ms > newest_ms then return ms, 0 end
  return newest_ms, newest_seq + 1
end

local function append_entry(ms, seq, events)
  if ms > newest_ms and segment_bytes >= 32 * key_capacity then
    call('ZADD', SEGMENTS, ms, ms)
    register_key(SEGMENTS)
    segment, segment_bytes = ms, 0
  end
  local id = string.format('%d-%d', ms, seq)
  call('XADD', get_segment_key(segment), id, 'v2', events)
  if segment_bytes == 0 then register_key(get_segment_key(segment)) end
  recent_ids = ' ' .. id .. ' ' .. sub(recent_ids, 2, 128)
  newest_ms, newest_seq, segment_bytes = ms, seq, segment_bytes + #events + 16
end

