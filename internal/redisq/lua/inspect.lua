-- Writes nothing. Each reply is a list with the ID, place and record of each claim.
local reply = {}
for i = 1, items do
  local key, list = KEYS[i + 1], {}
  local function add(id, at, record)
    local n = #list
    list[n + 1], list[n + 2], list[n + 3] = id, at, record or ''
  end
  local value = read(key)
  local first, seq, record = holder(value)
  local order = call('ZRANGE', side('q', key), 0, -1, 'WITHSCORES')
  if first then
    add(first, seq, record)
  elseif value and not (value == GROUP and order[2] and tonumber(order[2]) < 0) then
    add((foreignID(key, value)), '0')
  end
  for j = 1, #order, 2 do
    local id, score = order[j], tonumber(order[j + 1])
    local seq, record = string.match(call('HGET', side('c', key), id) or '', '^(%d+) %x+ (.*)$')
    if (tonumber(call('ZSCORE', side('e', key), id)) or 0) >= millis() then
      if score > 0 then
        add(id, digits(-score), record)
      elseif value == GROUP then
        add(id, seq or '0', record)
      end
    end
  end
  reply[i] = list
end
return reply
