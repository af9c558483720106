-- The files of this folder are joined into one script, which mirrors the steps of catraca-core.
--
-- Redis runs the whole text on every call, so all that lies between this file and main.lua is built on first use.
-- Numbers are doubles. Every one stays below 2^53, or is so large that only its being large matters.

local call, pack, read, KEYS = redis.call, struct.pack, struct.unpack, KEYS

local program = ARGV[1]
local now, fetched, cursor = read('<dH', program)
local manual = now >= 0
if not manual then
  local time = call('TIME')
  now = time[1] * 1e6 + time[2]
end
local values = fetched > 0 and call('MGET', unpack(KEYS, 1, fetched))

-- Printing a number is slow, so each is printed once, and never in exponent form.
local printed = {}
local function digits(number)
  local text = string.format('%d', number)
  printed[number] = text
  return text
end

-- A key expires after the end of the `grain` in which it rests, so most writes need not move its expiry.
-- This gives the milliseconds until then. A manual clock says nothing about real time.
local function lifetime(rests_at, grain)
  if manual then return '86400000' end
  local left = rests_at - rests_at % grain + grain - now
  local millis = 500 + (left > 0 and (left - left % 1000) / 1000 or 0)
  return printed[millis] or digits(millis)
end
