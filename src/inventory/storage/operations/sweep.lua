-- A partition's periodic maintenance. It writes nothing when there is nothing to do.
--
-- ARGV[3] is a list of the fields of `Sweep` in `maintenance.rs`.

local expected_shop_id, known_entry, meta_fields, seen_accepted_ms, has_ledger, admitted_process, trim_before_ms,
  seen_replicas = unpack(cmsgpack.unpack(ARGV[3]))
local format, accepted_ms, replicas = unpack(call('HMGET', META, 'format', 'accepted_ms', 'replicas'))
accepted_ms, replicas = tonumber(accepted_ms) or 0, tonumber(replicas) or 0

if format and format ~= STORAGE_FORMAT then return { 'format', tonumber(format), 0 } end
if shop_id and shop_id ~= expected_shop_id or paused then return check_history(expected_shop_id, known_entry) end

-- This command writes nothing, but a full Redis refuses it.
local is_full = type(redis.pcall('SETRANGE', KEYS[2], 0, '')) == 'table'

-- A loss that one instance detects is stored, so that all instances stop, also after a restart.
if not shop_id then
  create_meta(meta_fields)
  shop_id = expected_shop_id
  missing = call('HGET', META, 'missing')
end
local is_loss_accepted = false
if known_entry ~= '' and not has_entry(known_entry) then
  is_loss_accepted = accepted_ms > seen_accepted_ms
  if not is_loss_accepted and (not missing or parse_entry_id(missing) < parse_entry_id(known_entry)) then
    missing = known_entry
    ignore_maxmemory()
    call('HSET', META, 'missing', missing)
  end
end
local refusal = check_history(expected_shop_id, is_loss_accepted and '0-0' or known_entry)
if refusal then return refusal end

-- Drops the generations that were closed before a time, and closes the newest if it is as old.
local function expire_generations(name, before_ms)
  local generations = get_generations(name)
  local kept = generations
  for offset = #generations - 2 * GENERATION_BYTES + 1, 1, -GENERATION_BYTES do
    -- A generation was closed when the next was opened.
    local _, _, _, opened_ms, older_offset = read(GENERATION_FORMAT, generations, offset)
    if opened_ms >= before_ms then break end
    kept = sub(generations, 1, older_offset - 1)
  end
  drop_generations(name, sub(generations, #kept + 1))
  local _, _, weight, opened_ms = read(GENERATION_FORMAT, kept)
  if weight > 0 and opened_ms < before_ms then kept = add_generation(kept) end
  if kept ~= generations then
    ignore_maxmemory()
    save_generations(name, kept)
    save_state()
  end
end

-- Redis 7.0 cannot expire a hash's fields, so idempotency records are deleted a generation at a time.
expire_generations(IDEMPOTENCY_TABLE, get_now_ms() - math.max(get_lifetime_ms(get_max_hold_ms()), MIN_LIFETIME_MS))

if trim_before_ms > trimmed_ms then
  local first_kept_ms, trimmed_count = find_segment(trim_before_ms), 0
  if first_kept_ms > 0 then
    trimmed_count = delete_key(get_segment_key(0))
    for _, start_ms in ipairs(call('ZRANGE', SEGMENTS, '-inf', '(' .. first_kept_ms, 'BYSCORE')) do
      trimmed_count = trimmed_count + delete_key(get_segment_key(tonumber(start_ms)))
      call('ZREM', SEGMENTS, start_ms)
    end
  end
  if trimmed_count + call('XTRIM', get_segment_key(first_kept_ms), 'MINID', trim_before_ms) > 0 then
    trimmed_ms = trim_before_ms
    save_state()
    expire_generations('orders', trim_before_ms)
  end
end

-- A step back of the clock is measured from the last time that was saved. These two writes can
-- wait if Redis is full.
local next_expiry_ms = get_next_expiry_ms()
if next_expiry_ms > 0 or clock_ms > wall_ms then pcall(save_state) end
local max_replicas = math.max(seen_replicas, replicas)
if max_replicas > replicas then redis.pcall('HSET', META, 'replicas', max_replicas) end

local ledger_id, verified_process = unpack(call('HMGET', META, 'ledger', 'verified_process'))
local process_id = (has_ledger or ledger_id) and get_process_id() or ''
if process_id ~= '' and process_id == admitted_process and process_id ~= verified_process then
  ignore_maxmemory()
  call('HSET', META, 'verified_process', process_id)
end

return build_reply({
  get_now_ms(), get_clock_skew(), next_expiry_ms, max_replicas, tonumber(lifetime_config[1]), accepted_ms,
  is_loss_accepted, process_id, process_id == verified_process, ledger_id or '', is_copy ~= false, is_full,
})
