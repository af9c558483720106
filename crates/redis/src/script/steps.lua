-- Every operation in full: decisions, amendments and bookings.
--
-- A counter is a usage with its marks, which are what bookings, pauses, bans and resets leave on a key.

local ALL_OR_NOTHING, IN_ORDER = 0, 1
local SEVERAL, REFUND, DEBT, PAUSE, RESET, BOOK = 1, 2, 3, 4, 5, 6

local algorithms, known = {}, {}
local function terms_at(index)
  if known[index] then return known[index] end
  local kind, period, grain, count, _, _, shadow, cost, ticks, part, room, room_part, place =
    read('<BxdddddBddddd', ARGV[index])
  local first, factor, max, forget = 0, 0, 0, 0
  if place < #ARGV[index] then first, factor, max, forget = read('<dddd', ARGV[index], place) end
  algorithms[kind] = algorithms[kind] or (kind == WINDOW and load_window or kind == GCRA and load_gcra or load_log)()
  known[index] = {
    kind = kind, algorithm = algorithms[kind], shadow = shadow == 1, period = period, grain = grain, count = count,
    cost = cost, ticks = ticks, part = part, room = room, room_part = room_part,
    ban_first = first, ban_factor = factor, ban_max = max, ban_forget = forget,
  }
  return known[index]
end

local function new_marks()
  return {held = 0, banned = 0, ban_length = 0, ban_forgotten = 0, epoch = 0, epoch_forgotten = 0}
end

local function pack_marks(marks)
  return marks and pack(
    '<dddddd', marks.held, marks.banned, marks.ban_length, marks.ban_forgotten, marks.epoch, marks.epoch_forgotten)
end

local function forgotten_at(marks)
  return marks and math.max(marks.held, marks.ban_forgotten, marks.epoch_forgotten) or 0
end

local function closed_until(marks, terms)
  return marks and math.max(marks.held, terms.ban_first > 0 and marks.banned or 0) or 0
end

local function open(terms, slot)
  local counter, value = {terms = terms, slot = slot}, nil
  if terms.kind == LOG then
    counter.usage, value = terms.algorithm.open({}, KEYS[fetched + slot], terms)
  else
    value = values[slot] or terms.algorithm.empty
    counter.usage = byte(value) == 1 and PLAIN .. sub(value, 50) or value
    if terms.kind == GCRA then counter.usage = terms.algorithm.widen(counter.usage) end
  end
  if byte(value) == 1 then
    local marks = new_marks()
    marks.held, marks.banned, marks.ban_length, marks.ban_forgotten, marks.epoch, marks.epoch_forgotten =
      read('<xdddddd', value)
    counter.marks = marks
  end
  return counter
end

-- The marks as a value starts with them, and then `rest`.
local function marked(counter, rest)
  return (counter.marks and MARKED .. pack_marks(counter.marks) or PLAIN) .. rest
end

local function rests_at(counter)
  return math.max(counter.terms.algorithm.rests_at(counter.usage, counter.terms), forgotten_at(counter.marks))
end

local function save(counter)
  if counter.terms.kind == LOG then
    local terms, marks = counter.terms, counter.marks
    return terms.algorithm.save(counter.usage, terms, pack_marks(marks), forgotten_at(marks))
  end
  local usage = counter.terms.kind == GCRA and counter.terms.algorithm.shorten(counter.usage) or counter.usage
  local value = marked(counter, sub(usage, 2))
  call('SET', KEYS[counter.slot], value, 'PX', lifetime(rests_at(counter), counter.terms.grain))
  values[counter.slot] = value
end

local function spend(counter, terms)
  local usage = terms.algorithm.spend(counter.usage, terms, now)
  if usage then
    if forgotten_at(counter.marks) <= now then counter.marks = nil end
    counter.usage, counter.changed = usage, true
  end
  return usage
end

local function hold(counter, time)
  if time > now then
    counter.marks, counter.changed = counter.marks or new_marks(), true
    counter.marks.held = math.max(counter.marks.held, time)
  end
end

local function strike(counter, terms)
  local marks = counter.marks or new_marks()
  -- One request can name a counter twice.
  if marks.banned <= now then
    local previous = now < marks.ban_forgotten and marks.ban_length or 0
    marks.ban_length = math.min(math.max(previous * terms.ban_factor, terms.ban_first), terms.ban_max)
    marks.banned = now + marks.ban_length
    marks.ban_forgotten = marks.banned + terms.ban_forget
  end
  counter.marks, counter.changed = marks, true
end

-- The outcome, and whether it is the usage that stands in the way.
local function judge(counter, terms)
  if terms.room < 0 then return NEVER end
  if closed_until(counter.marks, terms) > now then
    return terms.ban_first > 0 and counter.marks.banned > now and BANNED or LIMITED
  end
  if not terms.algorithm.fits(counter.usage, terms) then return LIMITED, true end
  return terms.kind == LOG and terms.cost > 0 and terms.algorithm.is_full(counter.usage) and FULL or ALLOWED
end

-- `list` holds each charge's terms and slot. `flags` holds the mode, and who has refused on other cluster nodes.
local function decide(list, flags)
  local mode, enforced, any = flags % 4, flags % 8 >= 4, flags >= 8
  local function stopped(terms)
    return enforced or any and terms.shadow
  end

  local charges, counters, answers = {}, {}, {}
  for place = 1, #list, 4 do
    local index, slot = read('<HH', list, place)
    local terms = terms_at(index)
    local seat = terms.kind == LOG and fetched + slot or slot
    local counter = counters[seat] or open(terms, slot)
    local acts = mode == ALL_OR_NOTHING or mode == IN_ORDER and not stopped(terms)
    local outcome, exceeded = judge(counter, terms)
    if outcome ~= ALLOWED then enforced, any = enforced or not terms.shadow, true end
    counters[seat] = counter
    charges[#charges + 1] = {terms = terms, counter = counter, outcome = outcome, acts = acts, exceeded = exceeded}
  end

  for _, charge in ipairs(charges) do
    local terms = charge.terms
    if charge.acts and charge.outcome == ALLOWED and (mode == IN_ORDER or not stopped(terms)) then
      charge.outcome = (terms.cost == 0 or spend(charge.counter, terms)) and ALLOWED + CHARGED or FULL
    elseif charge.acts and charge.exceeded and terms.ban_first > 0 then
      charge.outcome = BANNED + STRUCK
      strike(charge.counter, terms)
    end
  end

  for index, charge in ipairs(charges) do
    local terms, counter = charge.terms, charge.counter
    local usage = terms.kind ~= LOG and sub(counter.usage, 2)
      or terms.algorithm.describe(counter.usage, terms, closed_until(counter.marks, terms), stopped(terms))
    answers[index] = string.char(ANSWERED + charge.outcome) .. marked(counter, usage)
  end
  for _, charge in ipairs(charges) do
    if charge.counter.changed then save(charge.counter) end
    charge.counter.changed = false
  end
  return table.concat(answers)
end

-- `amount` is a pause's span or the time of a refund's stamp.
local function amend(operation, terms, slot, amount, stamp_epoch, ...)
  local counter, algorithm = open(terms, slot), terms.algorithm
  local marks = counter.marks or new_marks()
  if operation == REFUND and stamp_epoch >= marks.epoch then
    counter.usage = algorithm.refund(counter.usage, terms, amount, ...)
    counter.changed = counter.usage
  elseif operation == DEBT and terms.count > 0 and terms.cost > 0 then
    if not spend(counter, terms) then return string.char(FULL) end
  elseif operation == PAUSE then
    hold(counter, now + amount)
  elseif operation == RESET and rests_at(counter) > now then
    counter.marks, counter.changed = new_marks(), true
    counter.marks.epoch = math.max(now, marks.epoch + 1)
    counter.marks.epoch_forgotten = math.max(marks.epoch_forgotten, algorithm.rests_at(counter.usage, terms))
    counter.usage = algorithm.empty or algorithm.clear(counter.usage)
  end
  if counter.changed then save(counter) end
  return string.char(CHARGED)
end

-- Answers CHARGED, LIMITED past the horizon, or FULL with too many runs. Then come a log's runs, or else the state
-- before the booking, from which the caller works them out.
local function book(terms, slot, within, split)
  local counter = open(terms, slot)
  local before = terms.kind ~= LOG and marked(counter, sub(counter.usage, 2))
  local opens = math.max(now, closed_until(counter.marks, terms))
  local usage, last, runs = terms.algorithm.book(counter.usage, terms, opens, now + within, split == 1)
  if usage then
    counter.usage = usage
    hold(counter, last)
    save(counter)
  end
  runs = runs or {}
  local outcome = string.char(usage and CHARGED or last and FULL or LIMITED)
  return outcome .. (before or pack('<d', #runs) .. table.concat(runs))
end

local steps, scratch = {}, {}

-- A request of one charge. A log with no marks needs none of the bookkeeping.
function steps.decide_one(index, slot)
  local terms = terms_at(index)
  if terms.kind == LOG then
    local algorithm = terms.algorithm
    local log, value = algorithm.open(scratch, KEYS[fetched + slot], terms)
    local is_plain, fits = byte(value) ~= 1, algorithm.fits(log, terms)
    if is_plain and fits and algorithm.spend(log, terms, now) then
      local figures = algorithm.describe(log, terms, now)
      algorithm.save(log, terms)
      return string.char(CHARGED, 0) .. figures
    elseif is_plain and not fits and terms.ban_first == 0 then
      return string.char(LIMITED, 0) .. algorithm.describe(log, terms, now, true)
    end
  end
  return decide(pack('<HH', index, slot), ALL_OR_NOTHING)
end

-- Any other request, whose further arguments start at `place`. Also returns where they end.
function steps.run(operation, first, second, place)
  if operation == SEVERAL then
    return decide(sub(program, place, place + 4 * first - 1), second), place + 4 * first
  elseif operation == BOOK then
    return book(terms_at(first), second, read('<dd', program, place)), place + 16
  end
  return amend(operation, terms_at(first), second, read('<dddd', program, place)), place + 32
end

return steps
