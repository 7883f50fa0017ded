-- Posts orders, and counts the responses by status: wrk alone counts a refusal as a request served.
wrk.method = "POST"

local threads = {}
statuses = {} -- Global, so that done() can fetch it from each thread.

function setup(thread)
  table.insert(threads, thread)
end

-- A body can follow the URL: wrk -s wrk.lua URL -- '{"sku": "kettle"}'
function init(arguments)
  wrk.body = arguments[1]
end

function response(status)
  statuses[status] = (statuses[status] or 0) + 1
end

function done(summary)
  local totals = {}
  for _, thread in ipairs(threads) do
    for status, count in pairs(thread:get("statuses")) do
      totals[status] = (totals[status] or 0) + count
    end
  end
  for status, count in pairs(totals) do
    print(string.format("  [%d] %d responses", status, count))
  end
  print(string.format("Sales/sec: %.1f", (totals[200] or 0) / (summary.duration / 1e6)))
end
