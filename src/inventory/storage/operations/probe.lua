-- Makes a write that changes nothing. It fails wherever an order would: a failing disk, a slot that
-- is being moved, and unless ARGV[3] is 1, a full Redis.

if ARGV[3] == '1' then ignore_maxmemory() end
call('HINCRBY', META, 'commits', 1)
return build_reply(true)
