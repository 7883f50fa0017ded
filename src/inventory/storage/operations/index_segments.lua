-- Rebuilds a lost index of the stream's segments from the key list. Returns whether it did.

local segment_count = 0
if call('EXISTS', SEGMENTS) == 0 then
  for _, key in ipairs({ cmsgpack.unpack(key_list or '') }) do
    local start_ms = parse_segment_key(key) or 0
    if start_ms > 0 then segment_count = segment_count + call('ZADD', SEGMENTS, start_ms, start_ms) end
  end
end
return build_reply(segment_count > 0)
