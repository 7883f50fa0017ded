-- Returns a refusal unless the partition belongs to this shop, is running, and has this entry and
-- all its keys. The lab passes no entry, since its data is disposable.
local function check_history(expected_shop_id, known_entry)
  if shop_id and shop_id ~= expected_shop_id then return { 'foreign', 0, 0 } end
  if paused then return { 'paused', 0, 0 } end
  if missing or not shop_id or known_entry ~= '' and not has_entry(known_entry) then
    return { 'data_loss', newest_ms, parse_entry_id(missing or known_entry) or 0 }
  end
  local lost_key = known_entry ~= '' and list_lost_keys()[1]
  return lost_key and { 'lost_key', lost_key, 0 }
end

-- Takes the keys that exist now as all that the partition has.
local function reset_key_list()
  save_key_list(cmsgpack.pack(META))
  local keys = { STOCK, SKUS, HOLDS, SEGMENTS, get_segment_key(0), get_segment_key(segment) }
  append_segment_keys(keys)
  for _, key in ipairs(keys) do
    if call('EXISTS', key) == 1 then register_key(key) end
  end
  for _, name in ipairs(TABLES) do
    local generations = get_generations(name)
    for offset = 1, #generations, GENERATION_BYTES do
      local number, bucket_count, weight = read(GENERATION_FORMAT, generations, offset)
      if weight > 0 then create_buckets(name, number, bucket_count) end
    end
  end
  -- The next entry then registers the segment.
  if call('EXISTS', get_segment_key(segment)) == 0 then segment_bytes = 0 end
end

-- Where other keys have outlived `meta`, it gets no key list, which stops the partition.
local function create_meta(fields)
  call('HSET', META, unpack(fields))
  if call('EXISTS', STOCK, SKUS, SEGMENTS, get_segment_key(0)) == 0 then return save_key_list(cmsgpack.pack(META)) end
  segment, segment_bytes = tonumber(call('ZRANGE', SEGMENTS, -1, -1)[1]) or 0, 1
  local newest = call('XREVRANGE', get_segment_key(segment), '+', '-', 'COUNT', 1)[1]
  newest_ms, newest_seq = parse_entry_id(newest and newest[1] or '0-0')
  clock_ms = newest_ms
  save_state()
end

