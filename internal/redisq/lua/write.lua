-- A holder's write. The one item: ID, its seq or "" for any, and a new record.
-- The reply: 1 if the claim is a holder, and 0.
local id, seq, record = ARGV[6], tonumber(ARGV[7]), ARGV[8]
local q = open(KEYS[2])
local at = place(q, id)
if at <= 0 or seq and seq ~= at then
  beginWrite()
  return {0, 0}
end
rewrite(q, id, nil, record)
return {1, 0}
