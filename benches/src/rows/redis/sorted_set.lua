-- A sliding log as it is usually written by hand: a sorted set of hits, each with a member of its own.
local period, count = tonumber(ARGV[1]), tonumber(ARGV[2])
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - period)
local used = redis.call('ZCARD', KEYS[1])
if used >= count then
  return {0, 0, redis.call('ZRANGE', KEYS[1], 0, 0, 'WITHSCORES')[2] + period - now}
end
redis.call('ZADD', KEYS[1], now, ARGV[3])
redis.call('PEXPIRE', KEYS[1], period / 1000)
return {1, count - used - 1, 0}
