-- Writes the fields of `meta`, which start at ARGV[3], unless the partition exists. Returns whether it did.

local is_new = not shop_id and not call('HGET', META, 'format')
if is_new then create_meta({ unpack(ARGV, 3) }) end
return build_reply(is_new)
