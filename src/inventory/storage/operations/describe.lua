-- Returns the fields of `Description` in `describe.rs`. ARGV[3] is the entry to look for.

local fields = call('HGETALL', META)
local meta = { ['format'] = '' }
for i = 1, #fields, 2 do
  if fields[i] ~= 'keys' and not string.find(fields[i], '^state') then meta[fields[i]] = fields[i + 1] end
end
meta.shop_id = shop_id or nil

-- A lost segment ends where the next one starts.
local lost_keys = (meta.format == STORAGE_FORMAT or meta.format == '') and list_lost_keys() or {}
local lost_until_ms, lost_until_seq = 0, 0
for _, key in ipairs(lost_keys) do
  local start_ms = parse_segment_key(key)
  if start_ms == segment or key == SEGMENTS then
    lost_until_ms, lost_until_seq = newest_ms, newest_seq
  elseif start_ms then
    local next_ms = call('ZRANGE', SEGMENTS, '(' .. start_ms, '+inf', 'BYSCORE', 'LIMIT', 0, 1)[1]
    lost_until_ms = math.max(lost_until_ms, tonumber(next_ms) or segment)
  end
end

-- A server that has loaded a backup can have a previous replication id too, but has received no replication.
local info = tostring(redis.pcall('INFO', 'stats', 'replication'))
local former_primary = string.match(info, 'total_net_repl_input_bytes:[1-9].-master_replid2:(%x+)')
local is_replica = string.find(info, 'role:slave', 1, true) ~= nil

return build_reply({
  meta, get_now_ms(), trimmed_ms, has_entry(ARGV[3]), get_process_id(), former_primary or '', is_replica, lost_keys,
  { lost_until_ms, lost_until_seq },
})
