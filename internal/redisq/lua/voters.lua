-- Writes nothing. Each reply is a list with the ID of each claim that holds the lock, or
-- has expired since the last script that opened its queue.
local reply = {}
for i = 1, items do
  local key = KEYS[i + 1]
  local value = read(key)
  reply[i] = value == GROUP and call('ZRANGEBYSCORE', side('q', key), '-inf', '(0') or {}
  if value and not reply[i][1] then reply[i][1] = holder(value) or foreignID(key, value) end
end
return reply
