-- Each reply: 1 and the item's result, or two zeros. This is a script, and not a plain
-- GET, so that no client caches it and a sharding proxy routes it as it does the write.
local reply, missing = {}, false
for i = 1, items do
  local result = call('GET', side('r', KEYS[i + 1]))
  reply[2 * i - 1], reply[2 * i], missing = result and 1 or 0, result or 0, missing or not result
end
if missing then beginWrite() end
return reply
