/**
 * Every change to the shared entries is one of these Lua scripts, and so is atomic. Each is idempotent, because a
 * command whose reply was lost is resent. The keys, under the queue's prefix:
 *
 * - `entry:<txid>`: the encoded entry, the fields that the scripts read, and its lease
 * - `line:<orderKey>`: the txids that block their successors, by sequence
 * - `chain:<orderKey>`: all txids with that key, by sequence
 * - `chained`: set once the entries of release 0.1.0 have been added to the `chain:` sets
 * - `calls`: job requests that are not yet dispatched to BullMQ, as "<sequence> <txid>"
 * - `finished`: txids by pruning time
 * - `resting`: txids that are finished or confirmed
 * - `counts`: the number of entries by status and in total, and the last sequence
 */
const COMMON = `
local prefix, key = ARGV[1], ARGV[2]
local counts, finished, resting = prefix .. 'counts', prefix .. 'finished', prefix .. 'resting'
local function getEntryKey (txid) return prefix .. 'entry:' .. txid end
local entry = getEntryKey(key)

local function getRedisTime ()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function getFirstTxid (line) return redis.call('ZRANGE', line, 0, 0)[1] end

local function isWaitingForPredecessor (txid)
  local line = redis.call('HGET', getEntryKey(txid), 'line')
  return line and getFirstTxid(line) ~= txid
end

local function requestJob (txid)
  if not txid or isWaitingForPredecessor(txid) then return end
  redis.call('HINCRBY', getEntryKey(txid), 'callCount', 1)
  redis.call('SADD', prefix .. 'calls', redis.call('HGET', getEntryKey(txid), 'sequence') .. ' ' .. txid)
end

local function addToChain (orderKey, sequence)
  local chain = prefix .. 'chain:' .. orderKey
  redis.call('ZADD', chain, sequence, key)
  redis.call('HSET', entry, 'chain', chain)
end

local function getRequestCount (member)
  return redis.call('HGET', getEntryKey(string.match(member, '^%d+ (.*)$')), 'callCount') or '0'
end

local function storeEntry (bytes, status)
  redis.call('HINCRBY', counts, redis.call('HGET', entry, 'status'), -1)
  redis.call('HINCRBY', counts, status, 1)
  redis.call('HSET', entry, 'bytes', bytes, 'status', status)
end
`

export const SCRIPTS = {
  add: `${COMMON}
local bytes, status, orderKey, maxEntries, maxRemembered = unpack(ARGV, 3)
local storedBytes = redis.call('HGET', entry, 'bytes')
if storedBytes then return { 'exists', storedBytes } end
local finishedCount = redis.call('ZCARD', finished)
local exemptCount = finishedCount + math.min(redis.call('ZCARD', resting) - finishedCount, tonumber(maxRemembered))
if (redis.call('HGET', counts, 'all') or 0) - exemptCount >= tonumber(maxEntries) then return { 'full' } end
local sequence = redis.call('HINCRBY', counts, 'sequence', 1)
redis.call('HINCRBY', counts, 'all', 1)
redis.call('HINCRBY', counts, status, 1)
redis.call('HSET', entry, 'bytes', bytes, 'status', status, 'sequence', sequence, 'dueAt', 0, 'leaseEnd', 0)
if orderKey ~= '' then
  local line = prefix .. 'line:' .. orderKey
  redis.call('ZADD', line, sequence, key)
  redis.call('HSET', entry, 'line', line)
  addToChain(orderKey, sequence)
end
requestJob(key)
return { 'added' }`,

  // A job passes `sequence` and `now`. `retry` and `abandon` pass neither.
  claim: `${COMMON}
local holder, leaseMs, sequence, now = unpack(ARGV, 3)
local fields = redis.call('HMGET', entry, 'bytes', 'sequence', 'dueAt', 'holder', 'leaseEnd', 'woken', 'callCount')
if not fields[1] or (sequence and sequence ~= fields[2]) then return { 'missing' } end
if redis.call('ZSCORE', finished, key) then return { 'finished', fields[1] } end
if now then redis.call('HSET', entry, 'servedCount', fields[7] or 0) end
if now and not fields[6] and tonumber(now) < tonumber(fields[3]) then return { 'early', fields[3] } end
if fields[4] ~= holder and tonumber(fields[5]) > getRedisTime() then return { 'busy' } end
redis.call('HSET', entry, 'holder', holder, 'leaseEnd', getRedisTime() + leaseMs)
if now then redis.call('HDEL', entry, 'woken') end
return { isWaitingForPredecessor(key) and 'waiting' or 'claimed', fields[1] }`,

  // Makes the entry due until a job claims it, regardless of its `dueAt`.
  wakeEntry: `${COMMON}
if redis.call('EXISTS', entry) == 0 or redis.call('ZSCORE', finished, key) then return { 'finished' } end
redis.call('HSET', entry, 'woken', 1)
requestJob(key)
return { 'done' }`,

  // Whether a job has been requested for the entry since its job last tried to claim it.
  checkRequests: `${COMMON}
local fields = redis.call('HMGET', entry, 'callCount', 'servedCount')
return { (fields[1] or '0') == (fields[2] or '0') and 'served' or 'requested' }`,

  // Returns each job request with its entry's `callCount`, for `deleteRequests`.
  readRequests: `${COMMON}
local calls = {}
for _, member in ipairs(redis.call('SRANDMEMBER', prefix .. 'calls', ARGV[3])) do
  table.insert(calls, member)
  table.insert(calls, getRequestCount(member))
end
return calls`,

  // Keeps a request that has been repeated since it was read.
  deleteRequests: `${COMMON}
for index = 3, #ARGV, 2 do
  if getRequestCount(ARGV[index]) == ARGV[index + 1] then redis.call('SREM', prefix .. 'calls', ARGV[index]) end
end
return { 'done' }`,

  getNeighbour: `${COMMON}
local chain, sequence = unpack(redis.call('HMGET', entry, 'chain', 'sequence'))
while chain do
  local txid = ARGV[3] == 'predecessor'
    and redis.call('ZREVRANGEBYSCORE', chain, '(' .. sequence, '-inf', 'LIMIT', 0, 1)
    or redis.call('ZRANGEBYSCORE', chain, '(' .. sequence, '+inf', 'LIMIT', 0, 1)
  if not txid[1] then break end
  local bytes = redis.call('HGET', getEntryKey(txid[1]), 'bytes')
  if bytes then return { 'found', bytes } end
  -- A worker of release 0.1.0 prunes an entry and leaves it in its chain.
  redis.call('ZREM', chain, txid[1])
end
return { 'none' }`,

  addToChain: `${COMMON}
local sequence = redis.call('HGET', entry, 'sequence')
if sequence then addToChain(ARGV[3], sequence) end
return { 'done' }`,

  // A `leaseMs` of 0 releases the lease.
  extend: `${COMMON}
local holder, leaseMs = unpack(ARGV, 3)
if redis.call('HGET', entry, 'holder') ~= holder then return { 'lost' } end
redis.call('HSET', entry, 'leaseEnd', getRedisTime() + leaseMs)
return { 'done' }`,

  checkpoint: `${COMMON}
local holder, bytes, status = unpack(ARGV, 3)
if redis.call('HGET', entry, 'holder') ~= holder then return { 'lost' } end
storeEntry(bytes, status)
return { 'done' }`,

  commit: `${COMMON}
local holder, bytes, status, dueAt, blocksSuccessors, isFinished, isInactive, shouldRequestJob = unpack(ARGV, 3)
if redis.call('HGET', entry, 'holder') ~= holder then return { 'lost' } end
storeEntry(bytes, status)
redis.call('HSET', entry, 'dueAt', dueAt, 'leaseEnd', 0)
local line = redis.call('HGET', entry, 'line')
if line and blocksSuccessors == 'false' then
  redis.call('ZREM', line, key)
  redis.call('HDEL', entry, 'line')
  requestJob(getFirstTxid(line))
end
if isFinished == 'true' then redis.call('ZADD', finished, dueAt, key) end
if isInactive == 'true' then redis.call('ZADD', resting, 'NX', getRedisTime(), key) else redis.call('ZREM', resting, key) end
if shouldRequestJob == 'true' then requestJob(key) end
return { 'done' }`,

  prune: `${COMMON}
local now, maxRemembered, batch = unpack(ARGV, 3)
local txids = redis.call('ZRANGEBYSCORE', finished, '-inf', now, 'LIMIT', 0, batch)
local excessCount = math.floor(redis.call('ZCARD', finished) - maxRemembered)
if #txids == 0 and excessCount > 0 then txids = redis.call('ZRANGE', finished, 0, math.min(excessCount, batch) - 1) end
for _, txid in ipairs(txids) do
  redis.call('ZREM', finished, txid)
  redis.call('ZREM', resting, txid)
  redis.call('HINCRBY', counts, 'all', -1)
  redis.call('HINCRBY', counts, redis.call('HGET', getEntryKey(txid), 'status'), -1)
  local chain = redis.call('HGET', getEntryKey(txid), 'chain')
  if chain then redis.call('ZREM', chain, txid) end
  redis.call('DEL', getEntryKey(txid))
end
return { #txids > 0 and 'more' or 'done' }`
}
