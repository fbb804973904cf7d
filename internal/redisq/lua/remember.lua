-- Each item, of an exclusive claim: ID, its seq or "" for any, the ms to keep its result
-- for, the result, and "1" if the claim is then to be released.
-- Each reply: 1 if the claim was the holder, and 0.
local reply, refused = {}, false
for i = 1, items do
  local key, a = KEYS[i + 1], 5 * i + 1
  local first, seq = holder(read(key))
  local held = first == ARGV[a] and (ARGV[a + 1] == '' or ARGV[a + 1] == seq)
  -- Only RedLock has the mark that forget.lua leaves, and its results start with their seq.
  local forgotten = held and ARGV[a + 1] == '' and call('GET', side('f', key))
  if forgotten then held = tonumber(string.match(ARGV[a + 3], '^%d+')) >= tonumber(forgotten) end
  if held then call('SET', side('r', key), ARGV[a + 3], 'PX', ARGV[a + 2]) end
  if held and ARGV[a + 4] == '1' then
    call('DEL', key)
    if call('EXISTS', side('q', key)) == 1 then
      local q = open(key)
      advance(q)
      seal(q)
    end
  end
  reply[2 * i - 1], reply[2 * i], refused = held and 1 or 0, 0, refused or not held
end
if refused then beginWrite() end
return finish(reply)
