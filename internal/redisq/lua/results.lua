-- Each reply: the ms that the item's result has left and the result, or two zeros.
beginWrite()
local reply = {}
for i = 1, items do
  local key = side('r', KEYS[i + 1])
  reply[2 * i - 1], reply[2 * i] = math.max(call('PTTL', key), 0), call('GET', key) or 0
end
return reply
