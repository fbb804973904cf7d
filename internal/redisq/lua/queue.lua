-- The queue of a lock that is contended, shared or has permits. The main key
-- has the exclusive holder, or GROUP while there are other holders. Side keys:
--   order   zset: a waiter's ticket, or minus the limit of a holder in the group
--   expiry  zset: when each of those expires, in Unix ms
--   claims  hash: "<seq, or 0> <client> <record>"

local function evict(q, id)
  call('ZREM', q.order, id)
  call('ZREM', q.expiry, id)
  return call('HDEL', q.claims, id) == 1
end

local function countHolders(q)
  local holders = call('ZCOUNT', q.order, '-inf', '(0')
  if holders == 0 and q.holders > 0 and q.main == GROUP then
    call('DEL', q.key)
    q.main = false
  end
  q.holders = holders
end

-- open loads a queue and drops what has expired.
local function open(key)
  local q = {key = key, main = read(key), holders = 0,
    order = side('q', key), expiry = side('e', key), claims = side('c', key)}
  local found = call('EXISTS', q.order, q.expiry, q.claims)
  if found < 3 then
    -- Some were evicted. GROUP, if it is there, keeps others out until it expires.
    if found > 0 then call('DEL', q.order, q.expiry, q.claims) end
    return q
  end
  countHolders(q)
  local gone = call('ZRANGEBYSCORE', q.expiry, '-inf', '(' .. digits(millis()))
  if q.holders > 0 and q.main ~= GROUP then -- another library may have got in
    for _, id in ipairs(call('ZRANGEBYSCORE', q.order, '-inf', '(0')) do gone[#gone + 1] = id end
  end
  for _, id in ipairs(gone) do evict(q, id) end
  if q.holders > 0 and #gone > 0 then countHolders(q) end
  return q
end

local function entry(q, id)
  local value = call('HGET', q.claims, id)
  if value then return string.match(value, '^(%d+) (%x+) (.*)$') end
end

local function enqueue(q, id, ticket, expires, record)
  call('ZADD', q.order, digits(ticket), id)
  call('ZADD', q.expiry, digits(expires), id)
  call('HSET', q.claims, id, '0 ' .. client .. ' ' .. record)
end

local function admits(q, limit)
  if q.holders == 0 then return not q.main end
  local strictest = call('ZREVRANGEBYSCORE', q.order, '(0', '-inf', 'WITHSCORES', 'LIMIT', 0, 1)
  return q.holders < math.min(limit, -strictest[2])
end

-- advance grants what the rule allows, and tells each new holder but the asker.
-- A holder keeps the expiry that it had as a waiter, so that any number of dead waiters
-- delay the queue by only one TTL in all.
local function advance(q, asker)
  while not q.main or q.holders > 0 do
    local id = call('ZRANGEBYSCORE', q.order, '(0', '+inf', 'LIMIT', 0, 1)[1]
    if not id then return end
    local _, owner, record = entry(q, id)
    owner, record = owner or '0', record or ''
    local limit = limitOf(record)
    if not admits(q, limit) then return end

    local seq = digits(draw())
    local left = math.max((call('ZSCORE', q.expiry, id) or 0) - millis(), 0) + 1
    if limit == 1 then
      q.main = id .. ' ' .. seq .. ' ' .. record
      call('SET', q.key, q.main, 'PX', digits(left))
      evict(q, id)
    else
      if not q.main then call('SET', q.key, GROUP, 'PX', digits(left)) end
      q.main, q.holders = GROUP, q.holders + 1
      call('ZADD', q.order, -limit, id)
      call('HSET', q.claims, id, seq .. ' ' .. owner .. ' ' .. record)
    end
    -- An account may have no right to publish. Its waiters poll.
    if id ~= asker then redis.pcall('PUBLISH', prefix .. '=wake:' .. owner, id .. ' ' .. seq) end
  end
end

-- seal makes the keys last as long as the claims in them.
local function seal(q)
  local latest = call('ZRANGE', q.expiry, -1, -1, 'WITHSCORES')[2]
  if not latest then return end
  latest = digits(latest + 1)
  call('PEXPIREAT', q.order, latest)
  call('PEXPIREAT', q.expiry, latest)
  call('PEXPIREAT', q.claims, latest)
  if q.holders > 0 then call('PEXPIREAT', q.key, latest) end
end

-- A batch of readers opens and seals its queue once, which is a third of their cost.
local opened = {}
local function sealOpened()
  for _, q in pairs(opened) do seal(q) end
end

-- place returns a holder's seq, minus a waiter's ticket, or 0.
local function place(q, id)
  local first, seq = holder(q.main)
  if first == id then return tonumber(seq) end
  local score = tonumber(call('ZSCORE', q.order, id))
  if not score then return 0 end
  if score > 0 then return -score end
  return tonumber((entry(q, id))) or 0
end

local function extend(q, id, ttl)
  if holder(q.main) == id then
    call('PEXPIRE', q.key, ttl)
  else
    call('ZADD', q.expiry, 'XX', digits(millis() + ttl), id)
  end
end

-- rewrite changes the seq or the record of a holder.
local function rewrite(q, id, seq, record)
  local first, oldSeq, oldRecord = holder(q.main)
  if first == id then
    q.main = id .. ' ' .. (seq and digits(seq) or oldSeq) .. ' ' .. (record or oldRecord)
    call('SET', q.key, q.main, 'KEEPTTL')
  else
    local oldSeq, owner, oldRecord = entry(q, id)
    call('HSET', q.claims, id, (seq and digits(seq) or oldSeq) .. ' ' .. owner .. ' ' .. (record or oldRecord))
  end
end

local function remove(q, id)
  if holder(q.main) == id then
    call('DEL', q.key)
    q.main = false
    return true
  end
  local found = evict(q, id)
  if found and q.holders > 0 then countHolders(q) end
  return found
end

-- longestSleep is how many ms a waiter may sleep: until a holder could expire.
-- Other libraries publish nothing when they release, so a waiter behind one polls.
local function longestSleep(q)
  local wait = call('PTTL', q.key)
  if q.holders > 0 then
    wait = call('ZRANGE', q.expiry, 0, 0, 'WITHSCORES')[2] - millis()
  elseif not holder(q.main) and (wait < 0 or wait > 50) then
    wait = 50
  end
  return wait < 0 and 900 or wait + 1
end
