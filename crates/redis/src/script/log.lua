-- A sliding log: one string, read and written in place. After the marks come a header, the hits, and spare room.
--
-- A hit is the low bytes of its time; the time of the last charge supplies the rest. The first `plain` hits cost 1
-- each. Every later one is followed by the running total of cost before it, so that any question is a binary search.
-- Hits before `first` have expired. When the spare room runs out, the string is written anew without them.
local function load_log()
  local log = {}
  -- Last charge, hits, time of hit `first`, first, bytes for hits, hits with a total, cost from `first` on beyond 1 a
  -- hit, running total. A plain hit changes only the first four.
  local HEADER, HEADER_SIZE, MARKS_SIZE = '<xI7I3I7I3I3I3I7I7', 40, 48
  local TOTAL_SIZE, TOTAL_WRAP = 7, 2 ^ 50
  -- A hit with a total counts ten times against MAX_HITS, because a refund rewrites the totals after it.
  local MAX_HITS = 1e6

  -- Reads the header into the table `self`. Also returns the start of the value, which holds any marks.
  function log.open(self, key, terms)
    local page = call('GETRANGE', key, '0', '88')
    local start = byte(page) == 1 and 1 + MARKS_SIZE or 1
    if page == '' then
      self.at, self.oldest, self.used, self.total, self.first, self.hits, self.plain, self.size =
        0, 0, 0, 0, 0, 0, 0, 0
    else
      local weighted, extra
      self.at, self.hits, self.oldest, self.first, self.size, weighted, extra, self.total = read(HEADER, page, start)
      self.plain, self.used = self.hits - weighted, self.hits - self.first + extra
    end
    local period = terms.period
    if period ~= self.period then
      local width = period <= 2 ^ 32 and 4 or period <= 2 ^ 40 and 5 or 6
      self.period, self.width, self.wrap = period, width, 256 ^ width
      self.format = width == 4 and '<I4' or width == 5 and '<I5' or '<I6'
    end
    self.key, self.page, self.page_start, self.body, self.stored = key, page, 0, start + HEADER_SIZE, self.hits
    self.opened_at = self.at
    return self, page
  end

  local function offset(self, index)
    local plain = self.plain
    return index * self.width + (index > plain and (index - plain) * TOTAL_SIZE or 0)
  end

  local function get(self, from, to)
    if from >= to then return '' end
    from, to = self.body + from, self.body + to - 1
    return call('GETRANGE', self.key, printed[from] or digits(from), printed[to] or digits(to))
  end

  -- A string that holds hit `index`, and where in it. Hits not stored yet are self[1], self[2] and so on.
  local function locate(self, index)
    if index >= self.stored then return self[index - self.stored + 1], 1 end
    local from = offset(self, index)
    local place = self.body + from - self.page_start
    if place < 0 or place + self.width + (index < self.plain and 0 or TOTAL_SIZE) > #self.page then
      self.page, self.page_start, place = get(self, from, from + 64), self.body + from, 0
    end
    return self.page, place + 1
  end

  local function time_of(self, index)
    if index == self.first then return self.oldest end
    return self.at - (self.at - read(self.format, locate(self, index))) % self.wrap
  end

  local function cost_from(self, index)
    if index >= self.hits then return 0 end
    if index < self.plain or index == self.first then return self.used - (index - self.first) end
    local page, place = locate(self, index)
    return (self.total - read('<I7', page, place + self.width)) % TOTAL_WRAP
  end

  -- The first hit from `low` on whose `measure` is above `bound`, or else the end. It gallops, since that hit is
  -- usually near.
  local function first_above(self, low, measure, bound)
    local high, stride = low, 1
    while high < self.hits and measure(self, high) <= bound do
      low, high, stride = high + 1, high + stride, stride * 2
    end
    high = math.min(high, self.hits)
    while low < high do
      local middle = floor((low + high) / 2)
      if measure(self, middle) <= bound then low = middle + 1 else high = middle end
    end
    return low
  end

  local function cost_through(self, index)
    return self.used - cost_from(self, index + 1)
  end

  -- The oldest hit that still counts at `time`, and the cost from it on.
  local function live(self, time)
    if self.oldest + self.period > time then return self.first, self.used end
    local index = first_above(self, self.first, time_of, time - self.period)
    return index, cost_from(self, index)
  end

  -- The first time from `time` on at which no more than `room` is used.
  local function ready_at(self, time, room)
    local excess = self.used - room
    if excess <= 0 then return time end
    local last = self.first + excess - 1
    if excess > 1 and last >= self.plain then last = first_above(self, self.first, cost_through, excess - 1) end
    last = time_of(self, last) + self.period
    return last > time and last or time
  end

  local function full(self, first)
    return self.hits - first + 9 * (self.hits - (first > self.plain and first or self.plain)) >= MAX_HITS
  end

  function log.is_full(self)
    return full(self, (live(self, now)))
  end

  function log.fits(self, terms)
    local _, used = live(self, now)
    return used <= terms.room
  end

  -- The log after the charge, or nothing if it is full.
  function log.spend(self, terms, time, cost)
    local first, used = live(self, time)
    if full(self, first) then return end
    local emptied = first == self.hits
    if emptied then
      self.first, self.hits, self.plain, self.stored = 0, 0, 0, 0
    else
      self.oldest, self.first = time_of(self, first), first
    end
    if time > self.at then self.at = time end
    if emptied then self.oldest = self.at end
    cost = cost or terms.cost
    if cost > MAX_DEBT - used then cost = MAX_DEBT - used end
    self.used = used + cost
    if cost == 0 then return self end

    local hits, hit = self.hits, pack(self.format, self.at)
    if cost == 1 and self.plain == hits then
      self.plain = hits + 1
    else
      hit, self.total = hit .. pack('<I7', self.total), (self.total + cost) % TOTAL_WRAP
    end
    self.hits, self[hits - self.stored + 1] = hits + 1, hit
    return self
  end

  function log.refund(self, terms, spent_at)
    if spent_at + self.period <= now then return end
    local start = first_above(self, self.first, time_of, spent_at - 1)
    local stop = first_above(self, start, time_of, spent_at)
    local later = cost_from(self, stop)
    local returned = math.min(terms.cost, cost_from(self, start) - later)
    if returned == 0 then return end
    -- The hits from `gone` to `stop` give back all their cost, and the one before them the rest.
    local kept = self.used - later - returned
    local gone = kept == 0 and start or first_above(self, self.first, cost_through, kept - 1) + 1
    if gone == self.first and stop < self.hits then self.oldest = time_of(self, stop) end

    local weighted = math.max(stop, self.plain)
    local moved = {get(self, offset(self, stop), offset(self, weighted))}
    local rest, format = get(self, offset(self, weighted), offset(self, self.hits)), self.format .. 'I7'
    for place = 1, #rest, self.width + TOTAL_SIZE do
      local time, total = read(format, rest, place)
      moved[#moved + 1] = pack(format, time, (total - returned) % TOTAL_WRAP)
    end
    self.plain = self.plain - (math.min(stop, self.plain) - math.min(gone, self.plain))
    self.hits, self.used = self.hits - (stop - gone), self.used - returned
    self.total = (self.total - returned) % TOTAL_WRAP
    self.stored, self.moved = gone, table.concat(moved)
    return self
  end

  function log.rests_at(self)
    return self.first < self.hits and math.max(self.at, time_of(self, self.hits - 1) + self.period) or self.at
  end

  -- The log after the booking, the start of its last run and all its runs, or nothing if it cannot be booked.
  function log.book(self, terms, start, horizon)
    local left, runs = terms.cost, {}
    repeat
      start = ready_at(self, start, terms.room)
      if start > horizon then return end
      local _, used = live(self, start)
      local taken = math.min(left, terms.count - used)
      if #runs == math.min(MAX_STEPS, floor(2 ^ 52 / terms.count) - 1) then return nil, true end
      if not log.spend(self, terms, start, taken) then return nil, true end
      left, runs[#runs + 1] = left - taken, pack('<dd', start, taken)
    until left == 0
    return self, start, runs
  end

  -- Writes what has changed. `marks` are packed, or nil, and matter until `marks_end`.
  function log.save(self, terms, marks, marks_end)
    local fresh, had_marks = self.moved, self.body > 1 + HEADER_SIZE
    if not fresh then
      local count = self.hits - self.stored
      fresh = count == 1 and self[1] or table.concat(self, '', 1, count)
    end
    local stored, from, to = offset(self, self.stored), offset(self, self.first), offset(self, self.hits)

    local anew = to > self.size or self.size == 0 or marks and not had_marks or (to - from) * 4 + 256 < self.size
    local rests_at = math.max(self.at + self.period, marks_end or 0)
    local outlives = rests_at - rests_at % terms.grain > self.opened_at + self.period
    local expiry = (anew or manual or outlives) and lifetime(rests_at, terms.grain)

    if anew then
      fresh = from > stored and sub(fresh, from - stored + 1) or get(self, from, stored) .. fresh
      self.first, self.hits, self.plain = 0, self.hits - self.first, math.max(0, self.plain - self.first)
      -- It doubles on its way to the count, and from there on has an eighth to spare.
      local growth = math.min(math.max(#fresh, 64), terms.count * self.width - #fresh)
      self.size = #fresh + math.max(growth, floor(#fresh / 8), 32)
    elseif had_marks and not marks then
      marks = string.rep('\0', MARKS_SIZE)
    end
    local weighted, extra = self.hits - self.plain, self.used - (self.hits - self.first)
    local header = pack(HEADER, self.at, self.hits, self.oldest, self.first, self.size, weighted, extra, self.total)
    if marks then header = MARKED .. marks .. sub(header, 2) end

    if anew then
      call('SET', self.key, header .. fresh .. string.rep('\0', self.size - #fresh), 'PX', expiry)
    else
      local place = self.body + stored
      call('SETRANGE', self.key, '0', header)
      if fresh ~= '' then call('SETRANGE', self.key, printed[place] or digits(place), fresh) end
      if expiry then call('PEXPIRE', self.key, expiry) end
    end
  end

  -- A log is too long to send back, so its figures go instead: remaining, reset, wait, and the last charge's time.
  -- It admits nothing before `opens`. Call this before `save`, which moves the hits.
  function log.describe(self, terms, opens, refused)
    local remaining, count = 0, terms.count
    if opens <= now then
      local _, used = live(self, now)
      opens, remaining = now, used < count and count - used or 0
    end
    local reset = remaining < count and ready_at(self, opens, count - remaining - 1) - now or 0
    local wait = not refused and 0 or terms.room < 0 and -1 or ready_at(self, opens, terms.room) - now
    return pack('<dddd', remaining, reset, wait, self.at)
  end

  -- Forgets every hit.
  function log.clear(self)
    self.at, self.oldest, self.used, self.first, self.hits, self.plain, self.stored, self.size = 0, 0, 0, 0, 0, 0, 0, 0
    return self
  end

  return log
end
