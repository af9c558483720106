-- The files of this folder are joined into one script, which mirrors the steps of catraca-core.
--
-- Redis runs the whole text on every call, so each later file is one function that builds its part on first use.
-- Numbers are doubles. Every one stays below 2^53, or is so large that only its being large matters.

local call, pack, read = redis.call, struct.pack, struct.unpack
local byte, sub, floor = string.byte, string.sub, math.floor

local WINDOW, GCRA, LOG = 0, 1, 2
local MAX_SPAN, MAX_DEBT = 316224e9, 1e15
-- A schedule has at most MAX_RUNS runs, of which at most MAX_STEPS are worked out one at a time.
local MAX_RUNS, MAX_STEPS = 1e6, 1e4
-- A value starts with one of these. MARKED is followed by the marks, and then both by the usage.
local PLAIN, MARKED = '\0', '\1'
-- The first byte of a charge's answer is its outcome, plus CHARGED and STRUCK.
local ALLOWED, LIMITED, NEVER, BANNED, FULL, CHARGED, STRUCK = 0, 1, 2, 3, 4, 8, 16

local program = ARGV[1]
local now, fetched, cursor = read('<dH', program)
local manual = now >= 0
if not manual then
  local time = call('TIME')
  now = time[1] * 1e6 + time[2]
end

-- Printing a number is slow, so each is printed once, and never in exponent form.
local printed = {}
local function digits(number)
  local text = string.format('%d', number)
  printed[number] = text
  return text
end

-- Seconds to keep a key that matters until `time`. Under a manual clock that says nothing about real time.
local function lifetime(time)
  if manual then return '86400' end
  local seconds = time > now and floor((time - now) / 1e6) + 2 or 1
  return printed[seconds] or digits(seconds)
end
