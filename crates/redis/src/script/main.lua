-- Runs a batch. batch.rs writes the arguments and answer.rs reads the reply, which is one string.
--
-- KEYS: first the `fetched` windows and GCRAs, read all at once, and then the logs.
-- ARGV[1]: the time, `fetched`, and the operations. Each later argument holds the terms of some charges.
--
-- Most requests are one charge to a key in its ordinary state, and they come as a run of slots with the same terms.
-- The three shortcuts below settle those with no function or table of their own, which is most of their speed, and leave
-- every other case to the steps. One that admits a charge answers with what it wrote, which starts with a 0 byte.

local KEYS, reply, size, steps = KEYS, {pack('<d', now)}, 1, nil

while cursor < #program do
  local operation, index, first_slot, last_slot
  operation, index, first_slot, last_slot, cursor = read('<BHHH', program, cursor)
  if operation > 0 then
    steps = steps or load_steps()
    size = size + 1
    reply[size], cursor = steps.run(operation, index, first_slot, cursor)
  else
    local kind, period, grain, count, cost, cost_ticks, cost_part, room, room_part, ban =
      read('<Bxddddddddd', ARGV[index])
    for slot = first_slot, last_slot do
      local answer
      if kind < 2 then
        local value, rested_at, rests_at = values[slot], nil, nil
        if kind == 1 and (not value or #value == 41) then
          -- GCRA, under the count of its last charge.
          local at, ticks, part, rate, peak = 0, 0, 0, count, count
          if value then at, ticks, part, rate, peak = read('<xddddd', value) end
          rested_at = at + ticks + (part > 0 and 1 or 0)
          if rested_at <= now then
            at, ticks, part, rate, peak = now, 0, 0, count, count
          elseif at < now then
            at, ticks = now, ticks - (now - at)
          end
          if rate == count and peak == count then
            if ticks < room or ticks == room and part <= room_part then
              ticks, part = ticks + cost_ticks, part + cost_part
              if part >= count then ticks, part = ticks + 1, part - count end
              answer, rests_at = pack('<xddddd', at, ticks, part, count, count), at + ticks + (part > 0 and 1 or 0)
            elseif ban == 0 then
              answer = '\1' .. value
            end
          end
        elseif kind == 0 and (not value or #value == 25) then
          -- A fixed window with no debt.
          local ends, used, rate = 0, 0, 0
          if value then ends, used, rate = read('<xddd', value) end
          if used <= rate then
            rested_at = ends
            if ends <= now then ends, used = now - now % period + period, 0 end
            if used <= room then
              answer, rests_at = pack('<xddd', ends, used + cost, count), ends
            elseif ban == 0 then
              answer = '\1' .. value
            end
          end
        end
        if rests_at then
          if value and rests_at - rests_at % grain <= rested_at and not manual then
            call('SETRANGE', KEYS[slot], '0', answer)
          else
            call('SET', KEYS[slot], answer, 'PX', lifetime(rests_at, grain))
          end
          values[slot] = answer
        end
      elseif cost == 1 and period <= 2 ^ 32 then
        -- A log of plain hits, of four bytes each, that has room for another. log.lua describes it.
        local key = KEYS[fetched + slot]
        local header = call('GETRANGE', key, '0', '40')
        if #header == 41 then
          local marked, at, oldest, used, total, first, hits, plain, space = read('<BI7I7I7I7I3I3I3I3', header)
          if marked == 0 and plain == hits and hits * 4 < space and hits < 1e6 and at <= now and now - at < period then
            if oldest + period <= now and used > 1 then
              local from = 45 + first * 4
              local to = from + 31
              local page = call('GETRANGE', key, printed[from] or digits(from), printed[to] or digits(to))
              for place = 1, used > 8 and 29 or used * 4 - 7, 4 do
                oldest, first, used = at - (at - read('<I4', page, place)) % 2 ^ 32, first + 1, used - 1
                if oldest + period > now then break end
              end
            end
            if used > 0 and used <= room and oldest + period > now then
              local place, rests_at = 41 + hits * 4, now + period
              answer = pack('<xI7I7I7I7I3I3I3I3', now, oldest, used + 1, total, first, hits + 1, hits + 1, space)
              call('SETRANGE', key, '0', answer)
              call('SETRANGE', key, printed[place] or digits(place), pack('<I4', now))
              if rests_at - rests_at % grain > at + period or manual then
                call('PEXPIRE', key, lifetime(rests_at, grain))
              end
            end
          end
        end
      end
      if not answer then
        steps = steps or load_steps()
        answer = steps.decide_one(index, slot)
      end
      size = size + 1
      reply[size] = answer
    end
  end
end

return table.concat(reply)
