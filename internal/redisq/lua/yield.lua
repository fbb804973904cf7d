-- For a RedLock waiter without a majority: it takes the ticket that all servers
-- will sort it by, and gives up the grant with the given seq, if it has that.
-- Each item: ID, ticket, seq. Each reply: two zeros.
beginWrite()
local reply = {}
for i = 1, items do
  local a = 3 * i + 3
  local id, ticket, seq = ARGV[a], tonumber(ARGV[a + 1]), tonumber(ARGV[a + 2])
  local q = open(KEYS[i + 1])
  local at = place(q, id)
  if at < 0 then
    call('ZADD', q.order, 'XX', digits(ticket), id)
  elseif at > 0 and at == seq then
    local first, _, record = holder(q.main)
    local expires
    if first == id then
      expires = millis() + call('PTTL', q.key) + 1
    else
      expires, record = call('ZSCORE', q.expiry, id), select(3, entry(q, id))
    end
    remove(q, id)
    enqueue(q, id, ticket, expires, record)
  end
  advance(q, id)
  seal(q)
  reply[2 * i - 1], reply[2 * i] = 0, 0
end
return finish(reply)
