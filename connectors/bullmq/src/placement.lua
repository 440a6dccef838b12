-- Sees to it that jobs which were just added are in the list that BullMQ will read.
--
-- KEYS: meta, wait, paused, delayed, prioritized, marker.
-- ARGV: the prefix of the jobs' keys, then for each job its id and 1 if it is LIFO.
local meta, wait, paused, delayed, prioritized, marker = unpack(KEYS)
local PAGE = 1000

local state = redis.call('HMGET', meta, 'paused', 'version')
local is_paused = state[1]
local major = tonumber(string.match(state[2] or '', '^bullmq:(%d+)')) or 0
-- Version 6 also resumes the `paused` list, so that is the safe one when in doubt.
local uses_paused = is_paused and (major < 6 or redis.call('EXISTS', paused) == 1)

local is_lifo, unseen, unseen_count = {}, {}, 0
for place = 2, #ARGV, 2 do
    local id = ARGV[place]
    is_lifo[id] = ARGV[place + 1] == '1'
    local job = redis.call('HMGET', ARGV[1] .. id, 'timestamp', 'processedOn', 'finishedOn')
    if job[1] and not job[2] and not job[3] and not unseen[id] then
        unseen[id], unseen_count = true, unseen_count + 1
    end
end

local function see(list, first, last)
    if unseen_count == 0 then return end
    for _, id in ipairs(redis.call('LRANGE', list, first, last)) do
        if unseen[id] then unseen[id], unseen_count = nil, unseen_count - 1 end
    end
end

-- New jobs are at one end or the other, so the rest of a long list is read only for a repeated job.
local longest = math.max(redis.call('LLEN', wait), redis.call('LLEN', paused))
for first = 0, longest / 2, PAGE do
    for _, list in ipairs({wait, paused}) do
        see(list, first, first + PAGE - 1)
        see(list, -first - PAGE, -first - 1)
    end
end

-- A job that has not started and is nowhere was in `wait` when version 5 overwrote that.
for place = 2, #ARGV, 2 do
    local id = ARGV[place]
    if unseen[id] and not redis.call('ZSCORE', delayed, id) and not redis.call('ZSCORE', prioritized, id) then
        unseen[id] = nil
        redis.call(is_lifo[id] and 'RPUSH' or 'LPUSH', wait, id)
        if not is_paused then redis.call('ZADD', marker, 0, '0') end
    end
end

if not uses_paused then return end
if redis.call('EXISTS', paused) == 0 then
    if redis.call('EXISTS', wait) == 1 then redis.call('RENAME', wait, paused) end
    return
end
-- Jobs are taken from the right, so that is where the LIFO ones go, in the order that they had.
local front = {}
for _ = 1, redis.call('LLEN', wait) do
    if is_lifo[redis.call('LINDEX', wait, -1)] then
        table.insert(front, 1, redis.call('RPOP', wait))
    else
        redis.call('RPOPLPUSH', wait, paused)
    end
end
for _, id in ipairs(front) do redis.call('RPUSH', paused, id) end
