-- GCRA. Its usage is a PLAIN value: the time of the last charge, the level, the rate, and the peak rate.
--
-- A level does not fit a double, so it is kept as (ticks, part), meaning ticks * rate + part with part < rate.
-- The terms give the cost and the room in that form too, for their own count.
--
-- It is stored in a short form whenever that holds it: the time, the level, and the rate, which is also the peak.
local function load_gcra()
  local gcra = {empty = PLAIN .. string.rep('\0', 40)}

  function gcra.widen(usage)
    if #usage ~= 25 then return usage end
    local last, level, rate = read('<xddd', usage)
    return pack('<xddddd', last, floor(level / rate), level % rate, rate, rate)
  end

  function gcra.shorten(usage)
    local last, ticks, part, rate, peak = read('<xddddd', usage)
    local level = ticks * rate + part
    return rate > 0 and peak == rate and level < 2 ^ 52 and pack('<xddd', last, level, rate) or usage
  end

  -- The quotient and remainder of (a * b + extra) / divisor, by long division. b and divisor are below 2^45.
  local function divide(a, b, extra, divisor)
    local place, quotient, rest = 1, 0, 0
    while place * 64 <= a and place < 2 ^ 53 do place = place * 64 end
    while place >= 1 do
      local digit = floor(a / place)
      rest = rest * 64 + digit * b + (place == 1 and extra or 0)
      local times = floor(rest / divisor)
      a, place, quotient, rest = a - digit * place, place / 64, quotient * 64 + times, rest - times * divisor
    end
    return quotient, rest
  end

  local function minus(ticks, part, less_ticks, less_part, rate)
    if part < less_part then return ticks - less_ticks - 1, part - less_part + rate end
    return ticks - less_ticks, part - less_part
  end

  -- The usage at `time`, with its level in the terms' count.
  local function at(usage, terms, time)
    local last, ticks, part, rate, peak = read('<xddddd', usage)
    local count = terms.count
    if time > last then last, ticks = time, ticks - (time - last) end
    if ticks < 0 or ticks == 0 and part == 0 then return last, 0, 0, count end
    if rate == count then return last, ticks, part, peak end
    ticks, part = divide(ticks, rate, part, count)
    return last, ticks, part, math.max(peak, count)
  end

  function gcra.fits(usage, terms)
    local _, ticks, part = at(usage, terms, now)
    return ticks < terms.room or ticks == terms.room and part <= terms.room_part
  end

  function gcra.spend(usage, terms, time, cost, cost_part)
    local last, ticks, part, peak = at(usage, terms, time)
    local count = terms.count
    ticks, part = ticks + (cost or terms.ticks), part + (cost_part or terms.part)
    if part >= count then ticks, part = ticks + 1, part - count end
    if ticks >= MAX_SPAN then ticks, part = MAX_SPAN, 0 end
    return pack('<xddddd', last, ticks, part, count, peak)
  end

  -- The cost is high * 2^32 + low, since here it may be any 64-bit number.
  function gcra.refund(usage, terms, spent_at, high, low)
    local last, ticks, part, rate, peak = read('<xddddd', usage)
    if spent_at > last or rate == 0 then return end
    local fastest = math.max(peak, terms.count)
    local high_ticks, rest = divide(high, terms.period, 0, fastest)
    local carried, carried_rest = divide(2 ^ 32, rest, 0, fastest)
    local back, back_part = divide(low, terms.period, carried_rest, fastest)
    back = high_ticks * 2 ^ 32 + carried + back - (math.max(now, last) - spent_at)
    if back < 0 then return end
    back, back_part = divide(math.min(back, MAX_SPAN + 1), fastest, back_part, rate)
    ticks, part = minus(ticks, part, back, back_part, rate)
    if ticks < 0 then ticks, part = 0, 0 end
    return pack('<xddddd', last, ticks, part, rate, peak)
  end

  function gcra.rests_at(usage)
    local last, ticks, part = read('<xddd', usage)
    return last + ticks + (part > 0 and 1 or 0)
  end

  -- The first time from `time` on at which the level is down to the room.
  local function ready_at(usage, terms, time)
    local last, ticks, part, rate = read('<xdddd', usage)
    if rate == 0 then return time end
    local room, room_part = terms.room, terms.room_part
    if rate ~= terms.count then room, room_part = divide(room, terms.count, room_part, rate) end
    local drain = ticks - room + (part > room_part and 1 or 0)
    return drain > 0 and math.max(time, last + drain) or time
  end

  -- The usage after the booking and the start of its last run, or nothing if it cannot be booked.
  function gcra.book(usage, terms, start, horizon, split)
    local count, period = terms.count, terms.period
    local unit, unit_part = floor(period / count), period % count
    local left, left_part, units_left = terms.ticks, terms.part, terms.cost
    for _ = 1, MAX_STEPS do
      start = ready_at(usage, terms, start)
      if start > horizon then return end
      if not split then return gcra.spend(usage, terms, start), start end

      -- The run takes one unit, and as many more as lie between the level and the room.
      local _, ticks, part = at(usage, terms, start)
      local spare, spare_part = minus(terms.room, terms.room_part, ticks, part, count)
      local more, odd = divide(spare, count, spare_part, period)
      local run, run_part = minus(spare, spare_part, floor(odd / count), odd % count, count)
      run, run_part = run + unit + floor((run_part + unit_part) / count), (run_part + unit_part) % count
      if run > left or run == left and run_part >= left_part then
        return gcra.spend(usage, terms, start, left, left_part), start
      end
      usage = gcra.spend(usage, terms, start, run, run_part)
      left, left_part = minus(left, left_part, run, run_part, count)

      if unit > 0 then
        -- A unit takes a tick or more to drain, so every later run is one unit, and the last can be worked out.
        units_left = units_left - 1 - more
        if units_left >= MAX_RUNS then return end
        local last, level, level_part, _, peak = read('<xddddd', usage)
        if terms.room == 0 and terms.room_part == 0 then
          -- With a burst of 1 the level empties before each run.
          start, peak = last + units_left * (unit + (unit_part > 0 and 1 or 0)), count
        else
          -- The last run starts when the level of all the runs before it is down to the room.
          level, level_part = level + left + floor((level_part + left_part) / count), (level_part + left_part) % count
          local before, before_part = minus(level, level_part, unit, unit_part, count)
          local drain = before - terms.room + (before_part > terms.room_part and 1 or 0)
          start, level = last + drain, level - drain
        end
        if start > horizon then return end
        return pack('<xddddd', start, level, level_part, count, peak), start
      end
    end
  end

  return gcra
end
