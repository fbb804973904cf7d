-- Each item: ID, TTL. Each reply is as for acquire.
beginWrite()
local reply = {}
for i = 1, items do
  local id, ttl = ARGV[2 * i + 4], ARGV[2 * i + 5]
  local q = open(KEYS[i + 1])
  local before = place(q, id)
  advance(q, id)
  local at = before > 0 and before or place(q, id)
  if before > 0 and floor then -- a new number, which no earlier yield can match
    at = draw()
    rewrite(q, id, at)
  end
  if at ~= 0 then extend(q, id, ttl) end
  reply[2 * i - 1], reply[2 * i] = at, at < 0 and longestSleep(q) or 0
  seal(q)
end
return finish(reply)
