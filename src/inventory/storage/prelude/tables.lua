-- `answers`, `orders` and `buyers` are tables: hashes that are split so that no key outgrows what a
-- Cluster can migrate. Writes go to the newest generation. A full one is followed by one with four
-- times the buckets, so a lookup reads few generations.
--
-- A generation record has its number, bucket count, weight and opening time.
local GENERATION_FORMAT, GENERATION_BYTES = '<dddd', 32
local IDEMPOTENCY_TABLE = 'answers'
local TABLES = { IDEMPOTENCY_TABLE, 'orders', 'buyers' }
local generation_cache = {}

-- A table's generation records, concatenated, newest first.
local function get_generations(name)
  local generations = generation_cache[name] or call('HGET', META, 'state:' .. name)
    or pack(GENERATION_FORMAT, 0, 1, 0, 0)
  generation_cache[name] = generations
  return generations
end

local function save_generations(name, generations)
  generation_cache[name] = generations
  call('HSET', META, 'state:' .. name, generations)
end

local function add_generation(generations)
  local number, _, weight = read(GENERATION_FORMAT, generations)
  local bucket_count = math.max(1, math.floor(4 * weight / key_capacity))
  return pack(GENERATION_FORMAT, number + 1, bucket_count, 0, get_now_ms()) .. generations
end

local function get_bucket_key(name, number, bucket_count, bucket)
  if number ~= 0 then name = string.format('%s:%d', name, number) end
  return PREFIX .. (bucket_count == 1 and name or string.format('%s:%d', name, bucket))
end

-- The empty field makes each bucket exist, so that its absence is a loss.
local function create_buckets(name, number, bucket_count)
  for bucket = 0, bucket_count - 1 do
    local key = get_bucket_key(name, number, bucket_count, bucket)
    call('HSET', key, '', '')
    register_key(key)
  end
end

local function drop_generations(name, generations)
  for offset = 1, #generations, GENERATION_BYTES do
    local number, bucket_count = read(GENERATION_FORMAT, generations, offset)
    for bucket = 0, bucket_count - 1 do delete_key(get_bucket_key(name, number, bucket_count, bucket)) end
  end
end

local function drop_table(name)
  drop_generations(name, get_generations(name))
  call('HDEL', META, 'state:' .. name)
  generation_cache[name] = nil
end

-- The indexes of every `step`th entry of `list`, grouped by the bucket of that field.
local function group_by_bucket(name, bucket_count, list, step)
  local groups = {}
  for i = 1, #list, step do
    -- A request's id is a hash already.
    local hash = name == IDEMPOTENCY_TABLE and read('>I4', list[i], 13)
      or tonumber(sub(redis.sha1hex(list[i]), 1, 7), 16)
    local bucket = hash % bucket_count
    local group = groups[bucket] or {}
    groups[bucket], group[#group + 1] = group, i
  end
  return pairs(groups)
end

local function get_fields(name, fields)
  if #fields == 0 then return {} end
  local generations, found = get_generations(name), nil
  for offset = 1, #generations, GENERATION_BYTES do
    local number, bucket_count, weight = read(GENERATION_FORMAT, generations, offset)
    if weight > 0 and bucket_count == 1 then
      local values = call('HMGET', get_bucket_key(name, number, 1), unpack(fields))
      for i = 1, found and #fields or 0 do values[i] = found[i] or values[i] end
      found = values
    elseif weight > 0 then
      found = found or {}
      for bucket, group in group_by_bucket(name, bucket_count, fields, 1) do
        local bucket_fields = {}
        for k = 1, #group do bucket_fields[k] = fields[group[k]] end
        local values = call('HMGET', get_bucket_key(name, number, bucket_count, bucket), unpack(bucket_fields))
        for k = 1, #group do
          if values[k] then found[group[k]] = found[group[k]] or values[k] end
        end
      end
    end
  end
  return found or {}
end

-- `pairs_list` is field, value, field, value. Each new field weighs 1, plus `extra_weight` in all.
local function put_fields(name, pairs_list, extra_weight)
  if #pairs_list == 0 then return end
  local generations = get_generations(name)
  local number, bucket_count, weight, opened_ms, older_offset = read(GENERATION_FORMAT, generations)
  if weight >= bucket_count * key_capacity then
    generations = add_generation(generations)
    number, bucket_count, weight, opened_ms = read(GENERATION_FORMAT, generations)
  end
  if weight == 0 then
    -- A lost `meta` may have left buckets with these names.
    drop_generations(name, sub(generations, 1, GENERATION_BYTES))
    create_buckets(name, number, bucket_count)
  end
  weight = weight + (extra_weight or 0)
  if bucket_count == 1 then
    weight = weight + call('HSET', get_bucket_key(name, number, 1), unpack(pairs_list))
  else
    for bucket, group in group_by_bucket(name, bucket_count, pairs_list, 2) do
      local bucket_pairs = {}
      for k = 1, #group do
        bucket_pairs[2 * k - 1], bucket_pairs[2 * k] = pairs_list[group[k]], pairs_list[group[k] + 1]
      end
      weight = weight + call('HSET', get_bucket_key(name, number, bucket_count, bucket), unpack(bucket_pairs))
    end
  end
  local newest = pack(GENERATION_FORMAT, number, bucket_count, weight, opened_ms > 0 and opened_ms or get_now_ms())
  save_generations(name, newest .. sub(generations, older_offset))
end

