-- A holder's write. The one item: ID, its seq or "" for any, and then either ""
-- and a new record, or the ms to keep a result for and the result.
-- The reply: 1 if the claim is a holder, and 0.
local key, id, seq, keep, text = KEYS[2], ARGV[6], tonumber(ARGV[7]), ARGV[8], ARGV[9]
local q = open(key)
local at = place(q, id)
if at <= 0 or seq and seq ~= at then
  beginWrite()
  return {0, 0}
end
if keep == '' then
  rewrite(q, id, nil, text)
else
  call('SET', side('r', key), text, 'PX', keep)
end
return {1, 0}
