-- A fixed window. Its usage is a PLAIN value: when the window ends, the units used, the count they were used under.
local function load_window()
  local window = {empty = PLAIN .. string.rep('\0', 24)}

  -- The usage in the window that holds `time`.
  local function at(usage, terms, time)
    local ends, used, rate = read('<xddd', usage)
    if time < ends then return ends, used, rate end
    local ended = floor((time - ends) / terms.period) + 1
    used = used - ended * rate
    return ends + ended * terms.period, used > 0 and used or 0, rate
  end

  local function forgives_at(ends, rate, terms, units)
    return units <= rate and ends or ends + floor((units - 1) / rate) * terms.period
  end

  function window.fits(usage, terms)
    local _, used = at(usage, terms, now)
    return used <= terms.room
  end

  function window.spend(usage, terms, time, cost)
    local ends, before, old_rate = at(usage, terms, time)
    local used, rate = before + (cost or terms.cost), terms.count
    if used > rate then
      -- What a higher count admitted earlier in this window is no debt.
      rate = math.max(rate, math.min(before, old_rate))
      used = math.min(used, MAX_DEBT, rate * floor(MAX_SPAN / terms.period))
    end
    return pack('<xddd', ends, used, rate)
  end

  function window.refund(usage, terms, spent_at)
    local ends, used, rate = read('<xddd', usage)
    if now >= ends or spent_at < ends - terms.period or spent_at >= ends then return end
    return pack('<xddd', ends, math.max(0, used - terms.cost), rate)
  end

  function window.rests_at(usage, terms)
    local ends, used, rate = read('<xddd', usage)
    return forgives_at(ends, rate, terms, used)
  end

  -- The usage after the booking and the start of its last run, or nothing if it cannot be booked.
  function window.book(usage, terms, start, horizon)
    local left, count, runs = terms.cost, terms.count, 0
    if left >= 2 ^ 52 then return end
    repeat
      local ends, used, rate = at(usage, terms, start)
      if used > terms.room then
        start = forgives_at(ends, rate, terms, used - terms.room)
        ends, used = at(usage, terms, start)
      end
      if used == 0 and left > count and start >= ends - terms.period then
        -- From an empty window on, every run but the last takes a whole window.
        local whole = floor((left - 1) / count)
        start, left, runs = ends + (whole - 1) * terms.period, left - whole * count, runs + whole
        usage = pack('<xddd', start, count, count)
      end
      runs = runs + 1
      if start > horizon or runs > MAX_RUNS or runs > MAX_STEPS and used > 0 then return end
      local taken = math.min(left, count - used)
      usage, left = window.spend(usage, terms, start, taken), left - taken
    until left == 0
    return usage, start
  end

  return window
end
