-- Holds back what the shortcuts write for one request's charges, until it is known that they all fit.
local function load_trial(call, values)
  local trial, commands, length = {values = {}}, {}, 0

  -- Stands in for `call`.
  function trial.write(command, key, first, second, third)
    commands[length + 1], commands[length + 2], commands[length + 3] = third and 5 or second and 4 or 3, command, key
    commands[length + 4], commands[length + 5], commands[length + 6] = first, second, third or false
    length = length + 6
  end

  function trial.finish(all_fit)
    for place = 1, all_fit and length or 0, 6 do
      call(unpack(commands, place + 1, place + commands[place]))
    end
    for slot, value in next, trial.values do
      if all_fit then values[slot] = value end
      trial.values[slot] = nil
    end
    length = 0
  end

  return trial
end
