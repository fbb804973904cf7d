-- Each item: "<ID> <seq or 0> " and TTL. Each reply: its place, and 0. With a floor, the
-- seq is one that RedLock's servers are to agree on.
beginWrite()
local reply = {}
for i = 1, items do
  local key, ttl = KEYS[i + 1], ARGV[2 * i + 5]
  local id, seq = string.match(ARGV[2 * i + 4], '^(%x+) (%d+) $')
  local agreed = floor and seq ~= '0' and tonumber(seq)
  local first, at = holder(read(key))
  at = tonumber(at)
  if first == id and (not agreed or agreed == at) then
    call('PEXPIRE', key, ttl)
  else
    local q = open(key)
    advance(q)
    at = place(q, id)
    if at > 0 and agreed then
      raise(agreed)
      rewrite(q, id, agreed)
    end
    if at ~= 0 then extend(q, id, ttl) end
    seal(q)
  end
  reply[2 * i - 1], reply[2 * i] = at, 0
end
return finish(reply)
