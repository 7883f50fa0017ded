-- The files of this directory precede every script. docs/storage.md describes the keys and records.
--
-- Redis does not roll back a script that fails, so each one decides everything before it writes.
-- Clients pass bounded lists, since unpack() takes only about 8,000 values. A list is MessagePack
-- values, concatenated, and a record has fixed offsets: Lua reads both much faster than a packed table.
--
-- KEYS[1] is the partition's `meta`. The other keys are named from it, and share its Cluster slot.
-- KEYS[2] never exists. So while the slot is being moved, Redis refuses the script as a whole.

local call, read, pack, sub, unpack = redis.call, struct.unpack, struct.pack, string.sub, unpack
local META, PREFIX = KEYS[1], sub(KEYS[1], 1, -#'meta' - 1)

local shop_id, paused, missing, is_copy, key_list, key_capacity, state =
  unpack(call('HMGET', META, 'shop_id', 'paused', 'missing', 'copy', 'keys', 'key_capacity', 'state'))
key_capacity = key_capacity and tonumber(key_capacity) or 1000000

-- The state record. Only this file encodes or decodes it.
local STATE_FORMAT = '<ddddddd'
state = state or pack(STATE_FORMAT, 0, 0, 0, 0, 0, 0, 0)
local newest_ms, newest_seq, clock_ms, saved_wall_ms, trimmed_ms, segment, segment_bytes, recent_offset =
  read(STATE_FORMAT, state)
-- The ids of the last few entries, each between spaces.
local recent_ids = sub(state, recent_offset)

-- The shop's clock is Redis's, except that it never goes back. If Redis's clock steps back, this
-- one runs at 0.9 times real time until Redis's has caught up. So holds still expire on time.
local CATCH_UP_RATE, wall_ms = 0.9, nil
local function get_now_ms()
  if not wall_ms then
    local time = call('TIME')
    wall_ms = time[1] * 1000 + math.floor(time[2] / 1000)
    if wall_ms > saved_wall_ms and saved_wall_ms > 0 then
      clock_ms = clock_ms + math.min(wall_ms - saved_wall_ms, 5000) * CATCH_UP_RATE
    end
    clock_ms, saved_wall_ms = clock_ms > wall_ms and clock_ms or wall_ms, wall_ms
  end
  return clock_ms - clock_ms % 1
end

local function save_state()
  local numbers = pack(STATE_FORMAT, newest_ms, newest_seq, clock_ms, saved_wall_ms, trimmed_ms, segment, segment_bytes)
  call('HSET', META, 'state', numbers .. recent_ids)
end

-- The fields of `ClockSkew` in `domain/clock_skew.rs`.
local function get_clock_skew()
  local skew = call('HMGET', META, 'skew_since_ms', 'skew_until_ms')
  return { tonumber(skew[1]) or 0, tonumber(skew[2]) or 0 }
end

-- Called for new holds, whose expiry times are reported by Redis's clock. The stored period changes
-- only with the clocks, so that a retry gets the same time.
local function save_clock_skew()
  if clock_ms - wall_ms < 1000 then return end
  local since_ms, until_ms = unpack(get_clock_skew())
  local now_ms = get_now_ms()
  local convergence_ms = math.floor(wall_ms + (clock_ms - wall_ms) / (1 - CATCH_UP_RATE))
  if math.abs(convergence_ms - until_ms) < 5000 then return end
  call('HSET', META, 'skew_since_ms', until_ms > now_ms and since_ms or now_ms, 'skew_until_ms', convergence_ms)
end

-- Identifies this run of Redis and its data set. It changes with each way to load a backup: a restart,
-- a sync from another server, or one of these commands. It is '' if INFO is refused.
local function get_process_id()
  local info = redis.pcall('INFO', 'server', 'replication', 'commandstats')
  local run_id, replication_id = string.match(tostring(info), 'run_id:(%x+).-master_replid:(%x+)')
  if not run_id then return '' end
  local call_count = 0
  for _, command in ipairs({ 'flushall', 'flushdb', 'swapdb', 'restore', 'debug' }) do
    local _, last = string.find(info, 'cmdstat_' .. command .. ':calls=', 1, true)
    call_count = call_count + (last and string.match(info, '^%d+', last + 1) or 0)
  end
  return string.format('%s %s %d', run_id, replication_id, call_count)
end

-- A full Redis lets a script write once it has deleted. This is for writes that lead to freeing memory.
local function ignore_maxmemory() call('UNLINK', KEYS[2]) end

-- What a script returns, unless it refuses to run.
local function build_reply(body) return cmsgpack.pack(newest_ms, newest_seq, body) end

