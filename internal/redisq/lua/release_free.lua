-- The usual release, with as few commands as can be: every claim is an exclusive
-- holder, and nobody waits.
do
  local values, queues = call('MGET', unpack(KEYS, 2, items + 1)), {}
  for i = 1, items do
    if string.sub(values[i] or '', 1, 33) ~= ARGV[i + 5] .. ' ' then break end
    queues[i] = prefix .. '=q{' .. KEYS[i + 1] .. '}'
  end
  if #queues == items and call('EXISTS', unpack(queues)) == 0 then
    call('DEL', unpack(KEYS, 2, items + 1))
    return 1
  end
end
