-- Adds idempotency entries that were derived from events. From ARGV[3], request ids alternate with entries.

merge_entries({ unpack(ARGV, 3) })
save_state()
return build_reply(true)
