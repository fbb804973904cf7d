-- Each item: ID. Each reply: 1 if the claim was there, and 0.
local reply = {}
for i = 1, items do
  local key, id = KEYS[i + 1], ARGV[i + 5]
  local value = read(key)
  local found = type(value) == 'string' and
    (holder(value) == id or string.sub(id, 1, 8) == 'foreign-' and foreignID(value) == id)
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
