-- Converts a partition of format 1 or 2, in steps. ARGV[3] names the step.
-- Returns whether the step has more to do. Any instance may repeat any step.

local step = ARGV[3]
local OLD_ITEMS, ENDED = PREFIX .. 'items-to-upgrade', PREFIX .. 'ended-to-upgrade'
local STATUSES = { 'sold', 'cancelled', 'expired' }
local has_more = false
-- A failover can undo steps that the client has run. It then finds the upgrade unfinished, and repeats them.
local is_converted = paused == 'upgrading' and call('EXISTS', OLD_ITEMS, ENDED) == 0 or paused == 'indexing keys'

-- The keys that an older format is known to have had. It did not list them.
local function list_required_keys()
  local keys = { newest_ms > 0 and get_segment_key(segment) or nil }
  if call('EXISTS', STOCK, SKUS) > 0 then keys[#keys + 1], keys[#keys + 2] = STOCK, SKUS end
  append_segment_keys(keys)
  for _, name in ipairs(TABLES) do
    local generations = get_generations(name)
    for offset = 1, #generations, GENERATION_BYTES do
      local number, bucket_count, weight = read(GENERATION_FORMAT, generations, offset)
      if weight > 0 and bucket_count == 1 then keys[#keys + 1] = get_bucket_key(name, number, 1) end
    end
  end
  return keys
end

-- The arguments from ARGV[4] are the shop's fields of `meta`.
if step == 'begin' and is_format_1 then
  -- Format 1 reads `items` before any write, and `ended` for an order's status. From now on those
  -- reads fail, so an instance of the old version can neither change nor misreport anything.
  if call('EXISTS', OLD_STOCK) == 1 then call('RENAME', OLD_STOCK, OLD_ITEMS) end
  if call('EXISTS', PREFIX .. 'ended') == 1 then call('RENAME', PREFIX .. 'ended', ENDED) end
  call('MSET', OLD_STOCK, 'moved by an upgrade', PREFIX .. 'ended', 'moved by an upgrade')

  -- New entries go to a new segment, which the old version does not copy to the ledger.
  clock_ms, segment_bytes = math.max(clock_ms, newest_ms + 1), 2 ^ 50

  call('UNLINK', PREFIX .. 'answers', PREFIX .. 'old-answers')
  save_generations('buyers', pack(GENERATION_FORMAT, 0, 1, call('HLEN', PREFIX .. 'buyers'), get_now_ms()))

  local replicas = call('HGET', META, 'had_replicas') or 0
  call('HDEL', META, 'rotated_ms', 'trimmed_before_ms', 'had_replicas')
  call('HSET', META, 'paused', 'upgrading', 'replicas', replicas, unpack(ARGV, 4))
  save_state()

-- Format 2 refuses every script once `id` is gone. An interrupted restore stays paused.
elseif step == 'begin' and stored_format == '2' then
  drop_table(IDEMPOTENCY_TABLE)
  call('HDEL', META, 'id', 'verified_process')
  call('HSET', META, 'format', STORAGE_FORMAT, 'shop_id', shop_id, 'paused', paused or 'indexing keys')

elseif step == 'items' and paused == 'upgrading' then
  local old = call('HRANDFIELD', OLD_ITEMS, 1000, 'WITHVALUES')
  for i = 1, #old, 2 do
    call('HSET', NEW_STOCK, old[i], convert_item(old[i + 1]))
    call('HDEL', OLD_ITEMS, old[i])
  end
  has_more = #old > 0

elseif step == 'orders' and paused == 'upgrading' then
  -- The two lowest bits of an order's score encoded its last change.
  local ended, records = call('ZPOPMIN', ENDED, 2000), {}
  for i = 1, #ended, 2 do
    records[i], records[i + 1] = ended[i], '{"status":"' .. STATUSES[ended[i + 1] % 4] .. '"}'
  end
  put_fields('orders', records)
  has_more = #ended > 0
  save_state()

-- ARGV[4] is events that record the rules of some items.
elseif step == 'rules' and is_converted then
  local ms, seq = allocate_entry_id()
  append_entry(ms, seq, ARGV[4])
  save_state()

-- ARGV[4] is the field that counts this client's steps. Request ids and entries follow.
elseif step == 'keys' and is_converted then
  merge_entries({ unpack(ARGV, 5) })
  call('HINCRBY', META, ARGV[4], 1)

-- ARGV[4] is that field, ARGV[5] its expected value, and ARGV[6] whether a SKU's {tag} chooses its partition.
elseif step == 'finish' and is_converted and (call('HGET', META, ARGV[4]) or '0') == ARGV[5] then
  local lost_keys = {}
  for _, key in ipairs(list_required_keys()) do
    if call('EXISTS', key) == 0 then lost_keys[#lost_keys + 1] = key end
  end
  reset_key_list()
  for _, key in ipairs(lost_keys) do
    call('UNLINK', key)
    register_key(key)
  end
  for _, field in ipairs(call('HKEYS', META)) do
    if string.find(field, '^upgrade:') then call('HDEL', META, field) end
  end
  call('HSET', META, 'tags', ARGV[6])
  call('HDEL', META, 'paused')
end
return build_reply(has_more)
