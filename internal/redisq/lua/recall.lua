-- The reply: 1 and the result of the one item, or two zeros. This is a script, and not a
-- plain GET, so that no client caches it and a sharding proxy routes it as it does the write.
local result = call('GET', side('r', KEYS[2]))
if result then return {1, result} end
beginWrite()
return {0, 0}
