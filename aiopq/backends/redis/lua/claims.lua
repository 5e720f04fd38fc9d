-- Hands jobs to a worker, each under a lease.

local function start(job, token, expiry)
  dequeue(job, true)
  if (job.more.deadline or now) < now then
    leave_gates(job) -- It only starts in order to die, which needs no permit.
  elseif job.more.gates and not take_permits(job) then
    move(job, "blocked")
    return false
  end
  move(job, "running")
  job.token, job.started, job.attempt = token, now, job.attempt + 1
  add(sorted.leases, expiry, job.id)
  return true
end

local function choose(wish, queue, most, turn)
  if not wish.awaited_only then
    return steps.pick(queue, most, turn)
  end
  local ids = {}
  for i, job in ipairs(oldest_in(queue, most, "-inf", "(0")) do
    ids[i] = job.id
  end
  return ids, NOTHING, turn
end

-- How many of the jobs the reply can carry: all up to the one that fills it.
local function fitting(picked)
  local bytes = attached_bytes
  for i = 1, #picked do
    bytes = bytes + (picked[i] and picked[i].more.size or 0)
    if bytes > BYTES_PER_CLAIM then
      return i
    end
  end
  return #picked
end

local function claim(wish)
  local lane = lanes[wish.lane]
  if lane.paused or (lane.queued or 0) == 0 then
    return { turn = wish.turn, more = false }
  end
  local queue = lane_queues[wish.lane]
  local keeper = rules.frontier and lane or wish.turn -- All workers share one frontier.
  local ids, reserved, turn = choose(wish, queue, wish.count, keeper)
  local picked, started, waited = load_jobs(ids), {}, 0
  local most = fitting(picked)
  if most < #picked then -- The jobs that stay must not use up their turns.
    ids, reserved, turn = choose(wish, queue, most, keeper)
    picked = load_jobs(ids)
  end
  copy_turn(turn, keeper)
  load_gates(picked)
  local token, expiry = batch.client .. format(":%d", batch.number), end_of_lease()
  for i = 1, #picked do
    local job = picked[i]
    if not (job and job.state == "queued") then
      drop_stray(ids[i], queue)
    elseif start(job, token, expiry) then
      waited, started[#started + 1] = waited + now - job.ready, job.id
      attach(job)
    end
  end
  count(wish.lane, "started", #started)
  count(wish.lane, "time_in_queue", waited / 1000)
  local more = lane.queued > 0 and #ids > 0
  return {
    ids = started[1] and started,
    reserved = reserved[1] and reserved,
    turn = wish.turn,
    more = more,
  }
end

function steps.claim(wishes)
  for i, wish in ipairs(wishes) do
    lists.granted[i] = claim(wish)
  end
end
