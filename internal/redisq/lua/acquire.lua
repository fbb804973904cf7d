-- Each item: ID, TTL, flags (1 if it may wait, plus 2 if it seeks a result), record.
-- Each reply: its place, and the ms that a waiter may sleep. In place of those, a holder
-- that seeks a result has -1 if there is none.
local reply = {}
for i = 1, items do
  local key, a = KEYS[i + 1], 4 * i + 2
  local id, ttl, waits, record = ARGV[a], ARGV[a + 1], ARGV[a + 2] % 2 == 1, ARGV[a + 3]
  local at, wait = 0, 0
  if not opened[key] and string.sub(record, 9, 10) == '1 ' and call('EXISTS', key, side('q', key)) == 0 then
    at = draw()
    call('SET', key, id .. ' ' .. digits(at) .. ' ' .. record, 'NX', 'PX', ttl)
  else
    local q = opened[key] or open(key)
    opened[key] = q
    if place(q, id) ~= 0 then
      extend(q, id, ttl) -- The call was sent again, and a WAIT after it needs a write to wait for.
    elseif waits or not q.main or q.holders > 0 then
      local back = tonumber(call('ZRANGE', q.order, -1, -1, 'WITHSCORES')[2]) or 0
      enqueue(q, id, math.max(back + 1, floor or 1), millis() + ttl, record)
    end
    advance(q, id)
    at = place(q, id)
    if at < 0 and not waits then
      evict(q, id)
      at = 0
    elseif at < 0 then
      wait = longestSleep(q)
    end
  end
  if at > 0 and ARGV[a + 2] + 0 >= 2 and call('EXISTS', side('r', key)) == 0 then wait = -1 end
  reply[2 * i - 1], reply[2 * i] = at, wait
end
sealOpened()
return finish(reply)
