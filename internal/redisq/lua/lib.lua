local GROUP = 'anylock-group'

-- Lua would write a number of 16 digits with an exponent.
local function digits(n) return string.format('%.0f', n) end

local micros
local function clock()
  if not micros then
    local t = call('TIME')
    micros = t[1] * 1000000 + t[2]
  end
  return micros
end

local function millis() return math.floor(clock() / 1000) end

-- draw returns a number above all earlier ones. The clock keeps that so when the
-- counter is lost. RedLock proposes a floor, and the clock then lags by 100 ms,
-- so that independent servers mostly agree.
local last, drawn
local function counter()
  last = last or tonumber(call('GET', KEYS[1])) or 0
  return last
end

local function draw()
  last = math.max(counter() + 1, floor or 0, clock() - (floor and 100000 or 0))
  if last >= 2 ^ 53 then error('COUNTERFULL Lua cannot count beyond 2^53') end
  drawn = true
  return last
end

local function raise(seq)
  if seq > counter() then last, drawn = seq, true end
end

local function finish(reply)
  if drawn then call('SET', KEYS[1], digits(last)) end
  return reply
end

local function side(kind, key) return prefix .. '=' .. kind .. '{' .. key .. '}' end

-- beginWrite is a write that changes nothing. A replica refuses it, so a demoted primary
-- cannot answer from its stale copy. A full server takes it, and then lets the rest of the
-- script write too, so that claims which are already there can be renewed and released.
local function beginWrite() call('ZREM', side('e', KEYS[2]), '') end

-- read returns a lock's main key: false if there is none, and true if it is not
-- a string.
local function read(key)
  local value = redis.pcall('GET', key)
  if type(value) ~= 'table' then return value end
  if not string.find(value.err, 'WRONGTYPE', 1, true) then error(value) end
  return true
end

-- holder splits the main key's value, if it is an exclusive claim.
local function holder(value)
  if type(value) == 'string' and string.byte(value, 33) == 32 then
    return string.match(value, '^(%x+) (%d+) (.*)$')
  end
end

-- foreignID names another library's holder. Redisson's lock is a hash that expires, with a
-- field for each holder. The second result is false for a key that cannot be told to be a lock.
local function foreignID(key, value)
  if value == true and call('PTTL', key) >= 0 then
    local fields = redis.pcall('HKEYS', key)
    if not fields.err then
      table.sort(fields)
      value = table.concat(fields, ' ')
    end
  end
  return 'foreign-' .. string.sub(redis.sha1hex(tostring(value)), 1, 16), value ~= true
end

local function limitOf(record) return tonumber(string.match(record, '^anylock (%d+) ')) or 1 end
