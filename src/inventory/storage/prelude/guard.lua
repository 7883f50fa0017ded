-- ARGV[1] is the caller's shop id, and ARGV[2] the newest entry that it knows to be durable.
local guard_refusal = check_history(ARGV[1], ARGV[2])
if guard_refusal then return guard_refusal end

