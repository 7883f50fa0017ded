-- Another Redis is the ledger's writer.
if is_copy then return { 'copy', 0, 0 } end

