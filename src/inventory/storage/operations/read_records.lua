-- Returns the time, the trim time, and the values of some fields, with '' for each that is absent.
--
-- ARGV[3] names a table or `holds`, and ARGV[4] lists the fields.

local name, fields = ARGV[3], { cmsgpack.unpack(ARGV[4]) }
local values = name == 'holds' and call('ZMSCORE', HOLDS, unpack(fields)) or get_fields(name, fields)
for i = 1, #fields do values[i] = values[i] or '' end
return build_reply({ get_now_ms(), trimmed_ms, values })
