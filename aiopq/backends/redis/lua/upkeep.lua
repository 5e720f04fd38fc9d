-- What workers do for everyone. Each step is bounded, and the next exchange does the rest.
-- An index entry without its job is dropped: Redis can replay part of a torn append-only file.

local STEP = 500
local linking = false

local function promote()
  local ids = due_by(TIMERS, now, STEP)
  load_jobs(ids)
  for _, id in ipairs(ids) do
    remove(sorted[TIMERS], id)
    if jobs[id] and (jobs[id].state == "scheduled" or jobs[id].state == "retrying") then
      route(jobs[id])
    end
  end
end

local function one_less_pending(job)
  job.pending = job.pending > 1 and job.pending - 1 or nil
  route(job)
end

local function reclaim(upkeep)
  local ids = due_by(LEASES, min(upkeep.reclaim_before, now), STEP)
  load_jobs(ids)
  for _, id in ipairs(ids) do
    local job = jobs[id]
    remove(sorted[LEASES], id)
    -- The last crash only counts once the job has had its process to itself.
    local blamed = job and (job.alone or (job.crashes or 0) < upkeep.dead_after - 1)
    if job and job.token then
      end_lease(job)
    end
    if job and job.state == "running" then
      job.crashes = (job.crashes or 0) + (blamed and 1 or 0)
      job.attempt = job.attempt > 1 and job.attempt - 1 or nil
      if job.crashes >= upkeep.dead_after then
        count(job.lane, "poison", 1)
        kill(job, "crashed", "its worker vanished " .. job.crashes .. " times while it ran")
      elseif job.crashes > upkeep.suspect_after then
        -- Another job may have caused this crash. By then, that one will be a suspect too.
        job.due = now + 2 * rules.lease
        route(job)
      else
        if job.crashes == upkeep.suspect_after then
          job.gates = job.gates or {}
          append(job.gates, SUSPECTS)
        end
        offer(job, true)
      end
    end
  end
end

-- Link one more list of a large fan-in, and say whether there was one.
local function link_more()
  local name = due_by(PREFIX .. "linking:due", 0, 1)[1]
  local job = name and job_of(string.sub(name, 1, 32))
  if job and job.pending then
    local ids = records.linking[name]
    local purged, lost = check_dependencies(ids) -- Nothing is pruned while lists wait.
    if purged or lost then
      doom(job, purged or lost.id, purged and "dead" or lost.state)
    else
      link(job, { after = ids })
      one_less_pending(job)
    end
  end
  if name then
    save_record("linking", name, false)
    set_due("linking", name, false)
    summary.next = now
  end
  return name ~= nil
end

-- Tell the dependents of finished jobs. A death finishes a job too, and so travels down a chain.
local function resolve()
  flush_all()
  local outcomes, stored = {}, call("ZRANGE", RESOLVING, 0, STEP - 1, "WITHSCORES")
  resolving = {}
  for i = 1, #stored, 2 do
    outcomes[stored[i]] = stored[i + 1] == "1" and "done" or "lost"
    append(resolving, stored[i])
  end
  local budget, position = STEP, 1
  while budget > 0 and resolving[position] do
    local id = resolving[position]
    local dependents = edges_of(BLOCKS, id, budget)
    if #dependents < budget then
      remove(sorted[RESOLVING], id)
    end
    budget, position = budget - max(#dependents, 1), position + 1
    load_jobs(dependents)
    for _, dependent in ipairs(dependents) do
      local job = jobs[dependent]
      unlink(dependent, id)
      if job and job.pending and outcomes[id] == "done" then
        one_less_pending(job)
      elseif job and job.pending then
        doom(job, id, job_of(id) and jobs[id].state or "dead or cancelled")
      end
    end
  end
end

local function review_gates()
  local names, budget = {}, STEP
  for name, gate in pairs(touched_gates) do
    names[#names + 1] = next(gate.parked) and name or nil
  end
  for _, name in ipairs(names) do
    local room = min(may_pass(name), budget)
    if room > 0 then
      local ids, reserved = pick("gate:" .. name, room, gate_of(name).turn)
      local ranks = {}
      for _, id in ipairs(reserved) do
        ranks[id] = UNBEATABLE
      end
      for _, id in ipairs(ids) do
        leave_gates(jobs[id])
        offer(jobs[id], true, ranks[id])
      end
      budget = budget - #ids
    end
  end
end

local function prune(upkeep)
  local size = call("LLEN", RETIRED)
  local excess, ids = size - upkeep.max_finished, {}
  local function is_due(position, entry)
    return position <= excess or tonumber(string.sub(entry, 33)) + upkeep.keep <= now
  end
  -- A job that has yet to be linked must not vanish: it may have been cancelled.
  if linking or size == 0 or not is_due(1, call("LINDEX", RETIRED, 0)) then
    return
  end
  local most = STEP + #batch.done
  for position, entry in
    ipairs(call("LRANGE", RETIRED, 0, (excess > 0 and min(excess, most) or most) - 1))
  do
    if not is_due(position, entry) then
      break
    end
    ids[position] = string.sub(entry, 1, 32)
  end
  write("LTRIM", RETIRED, #ids, -1)
  load_jobs(ids)
  for _, id in ipairs(ids) do
    if jobs[id] then
      forget(jobs[id])
    end
  end
  summary.next = #ids == most and now or nil
end

local function forget_client(client)
  save_record("clients", client, false)
  set_due("clients", client, false)
  write("DEL", PREFIX .. "mail:" .. client)
end

local function tend(upkeep)
  flush_all()
  promote()
  reclaim(upkeep)
  linking = link_more()
  resolve()
  for _, name in ipairs(due_by(PREFIX .. "gates:due", now, STEP)) do
    gate_of(name).due = now
  end
  for _, client in ipairs(due_by(PREFIX .. "clients:due", min(upkeep.reclaim_before, now), 10)) do
    forget_client(client)
  end
  lists.ticks = due_by(PREFIX .. "schedules:due", now, 100)
end

-- When there is next something to do. All writes must have been flushed.
local function plan(upkeep)
  local function first_after(key, time)
    local score = call("ZRANGEBYSCORE", key, time, "+inf", "WITHSCORES", "LIMIT", 0, 1)[2]
    summary.next = score and min(summary.next or math.huge, tonumber(score)) or summary.next
  end
  first_after(TIMERS, "-inf")
  first_after(RESOLVING, "-inf")
  first_after(PREFIX .. "gates:due", "-inf")
  first_after(PREFIX .. "schedules:due", now + 1)
  if upkeep.reclaim_before > 0 then
    first_after(LEASES, "-inf")
  end
end
