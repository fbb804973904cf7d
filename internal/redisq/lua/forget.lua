-- The one item, of an exclusive claim: ID, its seq, and "1" if results start with a seq, as
-- RedLock's do. Then a server that votes for another claim must forget too, so the result's
-- own seq is what keeps a late request from removing a later holder's. And an earlier
-- holder's write may still be on its way to this server, so a mark that refuses it stays for 5 s.
-- The reply: 1 if the claim was the holder, and 0.
local key, id, seq = KEYS[2], ARGV[6], ARGV[7]
local result = side('r', key)
local first, granted = holder(read(key))
local held = first == id and granted == seq
beginWrite()
if ARGV[8] == '1' then
  local writer = tonumber(string.match(call('GET', result) or '', '^%d+')) or 0
  if writer <= tonumber(seq) then call('DEL', result) end
  local mark = side('f', key)
  if (tonumber(call('GET', mark)) or 0) <= tonumber(seq) then call('SET', mark, seq, 'PX', 5000) end
elseif held then
  call('DEL', result)
end
return {held and 1 or 0, 0}
