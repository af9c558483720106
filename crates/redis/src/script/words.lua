local call, pack, read = redis.call, struct.pack, struct.unpack
local byte, sub, floor = string.byte, string.sub, math.floor

local WINDOW, GCRA, LOG = 0, 1, 2
local MAX_SPAN, MAX_DEBT = 316224e9, 1e15
-- A schedule has at most MAX_RUNS runs, of which at most MAX_STEPS are worked out one at a time.
local MAX_RUNS, MAX_STEPS = 1e6, 1e4
-- A value starts with one of these. MARKED is followed by the marks, and then both by the usage.
local PLAIN, MARKED = '\0', '\1'
-- The first byte of a charge's answer is its outcome, plus CHARGED and STRUCK. ANSWERED keeps it from being 0.
local ALLOWED, LIMITED, NEVER, BANNED, FULL, CHARGED, STRUCK, ANSWERED = 0, 1, 2, 3, 4, 8, 16, 32
