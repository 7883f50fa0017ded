-- One step of rebuilding a partition from its events. Nothing is sold until the last one.
--
-- ARGV[3] is the value of `paused` that the previous step wrote, and ARGV[4] the one to write. So the
-- rebuild stops if another one has taken over, or if a failover has lost a step. ARGV[5] names the
-- step. Returns whether the step was applied.

local step, list = ARGV[5], { unpack(ARGV, 6) }
if step ~= 'pause' and (paused or '') ~= ARGV[3] then return build_reply(false) end

if step == 'clear_stream' then
  local keys = append_segment_keys({ get_segment_key(0), get_segment_key(segment), SEGMENTS })
  for _, key in ipairs(keys) do delete_key(key) end
  newest_ms, newest_seq, clock_ms, saved_wall_ms, segment, segment_bytes, recent_ids = 0, 0, 0, 0, 0, 0, ''
  trimmed_ms = tonumber(list[1])
  call('HSET', META, unpack(list, 2))
elseif step == 'clear_tables' then
  for _, name in ipairs(TABLES) do drop_table(name) end
  call('UNLINK', STOCK, SKUS, HOLDS)
  reset_key_list()
elseif step == 'entries' then
  for i = 1, #list, 2 do
    local ms, seq = parse_entry_id(list[i])
    append_entry(ms, seq, list[i + 1])
  end
  clock_ms = math.max(clock_ms, newest_ms)
elseif step == 'items' then
  for i = 1, #list, 2 do add_item(list[i], list[i + 1]) end
elseif step == 'holds' then
  for i = 1, #list, 2 do list[i], list[i + 1] = list[i + 1], list[i] end
  add_holds(list)
elseif step == IDEMPOTENCY_TABLE then
  merge_entries(list)
elseif step == 'stop' then
  -- An entry that cannot exist, so that only an accepted loss removes it.
  if not missing or has_entry(missing) then
    call('HSET', META, 'missing', string.format('%d-%d', newest_ms, newest_seq + 1))
  end
elseif step ~= 'pause' and step ~= 'resume' then
  put_fields(step, list)
end

save_state()
call('HSET', META, 'paused', ARGV[4])
if step == 'resume' then
  call('HDEL', META, 'paused')
  if missing and has_entry(missing) then call('HDEL', META, 'missing') end
end
return build_reply(true)
