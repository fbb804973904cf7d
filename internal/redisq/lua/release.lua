-- Each item: ID. Each reply: 1 if the claim was there, and 0.
beginWrite()
local reply = {}
for i = 1, items do
  local key, id = KEYS[i + 1], ARGV[i + 5]
  local isForeign, found = string.sub(id, 1, 8) == 'foreign-', false
  if isForeign or not opened[key] then
    local value = read(key)
    found = holder(value) == id
    if value and isForeign then
      local foreign, isLock = foreignID(key, value)
      found = foreign == id
      if found and not isLock then
        sealOpened()
        return redis.error_reply('NOTALOCK the key is neither a string nor a hash that expires, or the account lacks HKEYS')
      end
    end
    if found then call('DEL', key) end
    opened[key] = call('EXISTS', side('q', key)) == 1 and open(key) or nil
  end
  if opened[key] then
    found = found or remove(opened[key], id)
    advance(opened[key])
  end
  reply[2 * i - 1], reply[2 * i] = found and 1 or 0, 0
end
sealOpened()
return finish(reply)
