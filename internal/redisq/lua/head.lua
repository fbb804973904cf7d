--!df flags=allow-undeclared-keys
-- That line is for Dragonfly, which otherwise refuses the side keys.
--
-- The start of every script. KEYS[1] is the counter, and the next keys are the locks,
-- one for each item. ARGV has the namespace's prefix, the client's ID, the number of
-- items, RedLock's floor or "", the least uptime in ms, and then the items' own.
local call, ARGV, KEYS = redis.call, ARGV, KEYS
local prefix, client, items, floor = ARGV[1], ARGV[2], ARGV[3] + 0, ARGV[4] ~= '' and ARGV[4] + 0

if ARGV[5] ~= '0' then
  -- The server counts whole seconds, so it may say nearly one too many.
  local seconds = string.match(call('INFO', 'server'), 'uptime_in_seconds:(%d+)')
  if (seconds - 1) * 1000 < ARGV[5] + 0 then
    return redis.error_reply('TOOYOUNG the server has been up for less than min_uptime')
  end
end
