-- The usual acquire, with as few commands as can be: every claim is exclusive and
-- every lock is free, with no result if one is sought. They share one number, drawn as draw
-- does. A lock that comes twice is not free for its second claim, so such a batch takes the long way.
do
  local keys, n, seen, free = {}, 0, {}, 0
  for i = 1, items do
    local key = KEYS[i + 1]
    if seen[key] or string.sub(ARGV[4 * i + 5], 9, 10) ~= '1 ' then break end
    seen[key], free = true, i
    keys[n + 1], keys[n + 2], n = key, prefix .. '=q{' .. key .. '}', n + 2
    if ARGV[4 * i + 4] + 0 >= 2 then keys[n + 1], n = prefix .. '=r{' .. key .. '}', n + 1 end
  end
  if free == items and call('EXISTS', unpack(keys)) == 0 then
    local t = call('TIME')
    local now = t[1] * 1000000 + t[2]
    local seq = math.max((call('GET', KEYS[1]) or 0) + 1, floor or 0, floor and now - 100000 or now)
    if seq < 2 ^ 53 then
      local text = seq == now and t[1] .. string.sub('00000' .. t[2], -6) or seq == floor and ARGV[4] or string.format('%.0f', seq)
      call('SET', KEYS[1], text)
      for i = 1, items do
        call('SET', KEYS[i + 1], ARGV[4 * i + 2] .. ' ' .. text .. ' ' .. ARGV[4 * i + 5], 'NX', 'PX', ARGV[4 * i + 3])
      end
      return seq
    end
  end
end
