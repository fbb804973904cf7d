-- Each item: ID. Each reply: 1 if the claim was there, and 0.
beginWrite()
local reply = {}
for i = 1, items do
  local key, id = KEYS[i + 1], ARGV[i + 5]
  local value = read(key)
  local found = holder(value) == id
  if value and string.sub(id, 1, 8) == 'foreign-' then
    local foreign, isLock = foreignID(key, value)
    found = foreign == id
    if found and not isLock then
      return redis.error_reply('NOTALOCK the key is neither a string nor a hash that expires, or the account lacks HKEYS')
    end
  end
  if found then call('DEL', key) end
  if call('EXISTS', side('q', key)) == 1 then
    local q = open(key)
    found = found or remove(q, id)
    advance(q)
    seal(q)
  end
  reply[2 * i - 1], reply[2 * i] = found and 1 or 0, 0
end
return finish(reply)
