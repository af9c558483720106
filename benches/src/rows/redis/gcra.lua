-- GCRA as it is usually written by hand: one key that holds the time at which the bucket is full again.
local interval, burst = tonumber(ARGV[1]), tonumber(ARGV[2])
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local full_at = math.max(tonumber(redis.call('GET', KEYS[1])) or 0, now) + interval
local wait = full_at - burst * interval - now
if wait > 0 then return {0, 0, wait} end
redis.call('SET', KEYS[1], full_at, 'PX', math.ceil((full_at - now) / 1000))
return {1, math.floor(-wait / interval), 0}
