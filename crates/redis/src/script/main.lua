-- Runs a batch. batch.rs writes the arguments and answer.rs reads the reply, which is one string.
--
-- KEYS: first the `fetched` windows and GCRAs, read all at once, and then the logs.
-- ARGV[1]: the time, `fetched`, and the operations. Each later argument holds the terms of some charges.
--
-- Most requests are one charge to a key in its ordinary state, and they come as a run of slots with the same terms.
-- The shortcuts below settle those with no function or table of their own, which is most of their speed, and leave
-- every other case to the steps. One that admits a charge answers with what it wrote, which starts with a 0 byte.
--
-- A request of several charges comes twice: as a trial of that many runs of one, and then for the steps, which get it
-- only if a shortcut does not admit one of them.

-- A plain value of 0, 0 and 1: nothing used, long ago, under a count that may be divided by.
local NEW_KEY = '\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\240\63'

-- The keys only give the table its size, since growing one is slow.
local reply, size, steps = {pack('<d', now), unpack(KEYS)}, 1, nil
local TRIAL, trial, write, written = 7, nil, call, values
-- During a trial: how many runs are left, the size of the reply before it, and where the program goes on after it.
local untried, size_before, after_trial = 0, 0, 0

while cursor < #program do
  local operation, index, first_slot, last_slot
  operation, index, first_slot, last_slot, cursor = read('<BHHH', program, cursor)
  if operation == TRIAL then
    trial = trial or load_trial(call, values)
    write, written, untried, size_before, after_trial = trial.write, trial.values, index, size, cursor + first_slot
    operation, index, first_slot, last_slot, cursor = read('<BHHH', program, cursor)
  end
  local base, needs_steps = size + 1 - first_slot, operation > 0

  if not needs_steps then
    local kind, refuses, period, grain, count, cost, room = read('<BBddddd', ARGV[index])
    if kind == 1 then
      -- GCRA in its short form, under the count of its last charge.
      for slot = first_slot, last_slot do
        local value, answer = values[slot], false
        if not value or #value == 25 then
          local at, before, rate = read('<xddd', value or NEW_KEY)
          local level = before - (now - at) * rate
          if level < 0 then level = 0 end
          if at <= now and (rate == count or level == 0) then
            if level <= room then
              level = level + cost
              answer = pack('<xddd', now, level, count)
              local rests_at = now + level / count
              if rests_at - rests_at % grain <= at + before / rate and not manual then
                write('SETRANGE', KEYS[slot], '0', answer)
              else
                write('SET', KEYS[slot], answer, 'PX', lifetime(rests_at, grain))
              end
              written[slot] = answer
            elseif refuses == 1 and untried == 0 then
              answer = '\1' .. value
            end
          end
        end
        reply[base + slot] = answer
        if not answer then needs_steps = true end
      end
    elseif kind == 0 then
      -- A fixed window with no debt.
      for slot = first_slot, last_slot do
        local value, answer = values[slot], false
        if not value or #value == 25 then
          local ends, used, rate = read('<xddd', value or NEW_KEY)
          if used <= rate then
            local is_new = ends <= now
            if is_new then ends, used = now - now % period + period, 0 end
            if used <= room then
              answer = pack('<xddd', ends, used + cost, count)
              if is_new or manual then
                write('SET', KEYS[slot], answer, 'PX', lifetime(ends, grain))
              else
                write('SETRANGE', KEYS[slot], '0', answer)
              end
              written[slot] = answer
            elseif refuses == 1 and untried == 0 then
              answer = '\1' .. value
            end
          end
        end
        reply[base + slot] = answer
        if not answer then needs_steps = true end
      end
    else
      -- A log of plain hits, of four bytes each, that is new or has room for another. log.lua describes it.
      local is_plain = cost == 1 and period <= 2 ^ 32 and count <= 1e6
      local hit, expired, rests_at = pack('<I4', now), now - period, now + period
      local renew_before = manual and math.huge or now - rests_at % grain
      local new_log, new_space = nil, count > 17 and 68 or count > 9 and count * 4 or 36
      for slot = first_slot, last_slot do
        local key, answer = KEYS[fetched + slot], false
        local header = is_plain and call('GETRANGE', key, '0', '26')
        if header == '' then
          new_log = new_log
            or pack('<xI7I3I7I3I3I3I7I7', now, 1, now, 0, new_space, 0, 0, 0) .. hit .. string.rep('\0', new_space - 4)
          answer = pack('<xI7I3I7I3', now, 1, now, 0)
          write('SET', key, new_log, 'PX', lifetime(rests_at, grain))
        elseif header and #header == 27 then
          local marked, at, hits, oldest, first, space, weighted = read('<BI7I3I7I3I3I3', header)
          local length = hits * 4
          if marked + weighted == 0 and length + 4 <= space and at <= now and at > expired and first < hits then
            if oldest <= expired and hits - first > 1 then
              local from = 45 + first * 4
              local to = from + 31
              local page = call('GETRANGE', key, printed[from] or digits(from), printed[to] or digits(to))
              for place = 1, hits - first > 8 and 29 or (hits - first) * 4 - 7, 4 do
                oldest, first = at - (at - read('<I4', page, place)) % 2 ^ 32, first + 1
                if oldest > expired then break end
              end
            end
            if hits - first <= room and oldest > expired then
              local place = 41 + length
              answer = pack('<xI7I3I7I3', now, hits + 1, oldest, first)
              write('SETRANGE', key, '0', answer)
              write('SETRANGE', key, printed[place] or digits(place), hit)
              if at < renew_before then write('PEXPIRE', key, lifetime(rests_at, grain)) end
            end
          end
        end
        reply[base + slot] = answer
        if not answer then needs_steps = true end
      end
    end
  end

  if needs_steps and not steps then
    steps = load_steps(KEYS, program, now, manual, fetched, values, printed, digits, lifetime)
  end
  if untried > 0 then
    size, untried = size + 1, untried - 1
    if needs_steps or untried == 0 then
      trial.finish(not needs_steps)
      if needs_steps then size, cursor = size_before, cursor + 7 * untried else cursor = after_trial end
      write, written, untried = call, values, 0
    end
  elseif operation > 0 then
    size = size + 1
    reply[size], cursor = steps.run(operation, index, first_slot, cursor)
  else
    size = base + last_slot
    -- A run names each key once, so their order does not matter.
    for slot = first_slot, needs_steps and last_slot or 0 do
      reply[base + slot] = reply[base + slot] or steps.decide_one(index, slot)
    end
  end
end

return table.concat(reply, '', 1, size)
