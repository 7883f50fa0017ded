std = "lua51"
read_globals = { "KEYS", "ARGV", "redis", "bit", "cjson", "cmsgpack", "struct" }

files["loadtest/wrk.lua"] = {
  std = "luajit",
  globals = { "wrk", "setup", "init", "response", "done", "statuses" },
}

files["loadtest/routes.lua"] = {
  std = "luajit",
  globals = { "wrk", "init", "request", "response", "done" },
}
