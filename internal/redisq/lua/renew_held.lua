-- The usual renewal, with as few commands as can be: every claim is an exclusive holder
-- with the seq that it believes it has.
do
  local values, find, held = call('MGET', unpack(KEYS, 2, items + 1)), string.find, 0
  while held < items and find(values[held + 1] or '', ARGV[2 * held + 6], 1, true) == 1 do held = held + 1 end
  if held == items then
    for i = 1, items do call('PEXPIRE', KEYS[i + 1], ARGV[2 * i + 5]) end
    return 1
  end
end
