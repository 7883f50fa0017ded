-- Usage: wrk -t 1 -s routes.lua URL -- COUNT RUN < REQUESTS
--
-- Sends COUNT requests, taking the lines of its input in turn: METHOD PATH [BODY]. Each has a
-- 36-byte key of its own, made from the number RUN. Exits at the last response, or at the first failure.
local requests = {}
local request_count = 0
local run_id = 0
-- wrk asks for one request more, to check it, before it sends any.
local sent_count = -1
local response_count = 0

function init(arguments)
  request_count = tonumber(arguments[1])
  run_id = tonumber(arguments[2])
  for line in io.lines() do
    local method, path, body = line:match("^(%S+) (%S+) ?(.*)$")
    local text = wrk.format(method, path, { ["Idempotency-Key"] = "\0" }, body)
    table.insert(requests, { text:match("^(.*)%z(.*)$") })
  end
end

function request()
  sent_count = sent_count + 1
  if sent_count > request_count then return "" end
  local parts = requests[sent_count % #requests + 1]
  return string.format("%s%018d%018d%s", parts[1], run_id, sent_count, parts[2])
end

function response(status, _, body)
  if status >= 300 then
    io.stderr:write(status, " ", body, "\n")
    os.exit(1)
  end
  response_count = response_count + 1
  if response_count == request_count then os.exit(0) end
end

function done()
  io.stderr:write("wrk timed out before the last response\n")
  os.exit(1)
end
