-- Hands jobs to a worker, each under a lease.

local function start(job, token, expiry)
  dequeue(job)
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

local function choose(wish, queue)
  if not wish.awaited_only then -- There is one frontier, which all workers share.
    return steps.pick(queue, wish.count, rules.frontier and queue.record or wish.turn)
  end
  local ids = {}
  for i, job in ipairs(oldest_in(queue, wish.count, "-inf", "(0")) do
    ids[i] = job.id
  end
  return ids, NOTHING
end

local function claim(wish)
  local lane = lanes[wish.lane]
  if lane.paused or (lane.queued or 0) == 0 then
    return { turn = wish.turn, more = false }
  end
  local queue = lane_queues[wish.lane]
  local ids, reserved = choose(wish, queue)
  local picked, started, waited = load_jobs(ids), {}, 0
  load_gates(picked)
  local token, expiry = batch.client .. format(":%d", batch.number), end_of_lease()
  for i = 1, #picked do
    local job = picked[i]
    if not (job and job.state == "queued") then
      drop_stray(ids[i], queue)
    elseif not reply_is_full() and start(job, token, expiry) then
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
