-- Returns the time before which entries are only in the ledger, whether the stream has the first
-- entry, and a page of the stream.
--
-- ARGV[3] and ARGV[4] are the first and last entry ids, and ARGV[5] the size in bytes at which to
-- stop. The page is empty if the first id is before that time.
--
-- ARGV[6] is '' or a packed SKU. An entry without those bytes cannot have that item, so it is
-- omitted, unless it is the last one read: the caller continues from there.

local from, to, remaining_bytes, packed_sku = ARGV[3], ARGV[4], tonumber(ARGV[5]), ARGV[6]
local ENTRIES_PER_READ = 8

local page, kept_count, from_ms = {}, 0, parse_entry_id(from)
local current_segment = from_ms >= trimmed_ms and find_segment(from_ms)
while current_segment and remaining_bytes > 0 do
  local entries = call('XRANGE', get_segment_key(current_segment), from, to, 'COUNT', ENTRIES_PER_READ)
  for _, entry in ipairs(entries) do
    local id, encoding, events = entry[1], entry[2][1], entry[2][2]
    page[kept_count + 1] = { id, encoding, events }
    if encoding ~= 'v2' or string.find(events, packed_sku, 1, true) then kept_count = kept_count + 1 end
    from, remaining_bytes = '(' .. id, remaining_bytes - #events
  end
  if #entries < ENTRIES_PER_READ then
    current_segment = current_segment < segment and tonumber(
      call('ZRANGE', SEGMENTS, '(' .. current_segment, (parse_entry_id(to)), 'BYSCORE', 'LIMIT', 0, 1)[1])
  end
end
return build_reply({ trimmed_ms, has_entry(ARGV[3]), page })
