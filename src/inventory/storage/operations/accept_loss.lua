-- The operator accepts that changes are lost: the partition sells again from what it has.

-- New events must not get the ids of lost ones.
clock_ms = math.max(clock_ms, missing and parse_entry_id(missing) + 1 or 0)
call('HSET', META, 'accepted_ms', get_now_ms())
call('HDEL', META, 'missing')
reset_key_list()
save_state()
return build_reply(true)
