-- Runs a batch. batch.rs writes the arguments and answer.rs reads the reply, which is one string.
--
-- KEYS: first the `fetched` windows and GCRAs, read all at once, and then the logs.
-- ARGV[1]: the time, `fetched`, and the operations. Each later argument holds the terms of some charges.

local ONE, SEVERAL, BOOK = 0, 1, 6

local algorithms, known = {}, {}
local function terms_at(index)
  if known[index] then return known[index] end
  local kind, shadow, period, count, cost, ticks, part, room, room_part, first, factor, max, forget =
    read('<BBddddddddddd', ARGV[index])
  algorithms[kind] = algorithms[kind] or (kind == WINDOW and load_window or kind == GCRA and load_gcra or load_log)()
  known[index] = {
    kind = kind, algorithm = algorithms[kind], shadow = shadow == 1, period = period, count = count,
    cost = cost, ticks = ticks, part = part, room = room, room_part = room_part,
    ban_first = first, ban_factor = factor, ban_max = max, ban_forget = forget,
  }
  return known[index]
end

local values = fetched > 0 and call('MGET', unpack(KEYS, 1, fetched)) or {}
local reply, size, steps, scratch = {pack('<d', now)}, 1, nil, nil

while cursor < #program do
  local start, operation, index, slot, head, tail = cursor, nil, nil, nil, nil, nil
  operation, index, slot, cursor = read('<BHH', program, cursor)

  -- Most requests are one charge to a key with no marks. They skip the bookkeeping of the general steps.
  if operation == ONE then
    local terms = known[index] or terms_at(index)
    local algorithm = terms.algorithm
    if terms.kind == LOG then
      scratch = scratch or {}
      local log, value = algorithm.open(scratch, KEYS[fetched + slot], terms)
      if byte(value) == 1 then
        head = nil
      elseif algorithm.spend(log, terms, now) then
        head, tail = '\8\0', algorithm.describe(log, terms, now)
        algorithm.save(log)
      elseif terms.ban_first == 0 and not algorithm.fits(log, terms) then
        head, tail = '\1\0', algorithm.describe(log, terms, now, true)
      end
    else
      local empty = algorithm.empty
      local value = values[slot] or empty
      if #value == #empty then
        local usage, rests_at = algorithm.spend(value, terms, now)
        if usage then
          call('SET', KEYS[slot], usage, 'EX', lifetime(rests_at))
          values[slot], head, tail = usage, '\8', usage
        elseif terms.ban_first == 0 then
          head, tail = '\1', value
        end
      end
    end
  end

  if not head then
    steps, tail = steps or load_steps(values, terms_at), ''
    if operation == ONE then
      head = steps.decide(sub(program, start + 1, cursor - 1), 0)
    elseif operation == SEVERAL then
      local charges, flags = index, slot
      head, cursor = steps.decide(sub(program, cursor, cursor + 4 * charges - 1), flags), cursor + 4 * charges
    elseif operation == BOOK then
      head, cursor = steps.book(terms_at(index), slot, read('<dd', program, cursor)), cursor + 16
    else
      head, cursor = steps.amend(operation, terms_at(index), slot, read('<dddd', program, cursor)), cursor + 32
    end
  end
  reply[size + 1], reply[size + 2], size = head, tail, size + 2
end

return table.concat(reply)
