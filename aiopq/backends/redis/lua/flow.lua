-- The state machine: where a job waits in each state, and how it moves on.

local function indexes(kind)
  return lazily(function(name)
    return sorted[PREFIX .. kind .. name]
  end)
end

local TIMERS, LEASES, RETIRED = PREFIX .. "timers", PREFIX .. "leases", PREFIX .. "retired"
local BLOCKS, NEEDS, RESOLVING = PREFIX .. "blocks", PREFIX .. "needs", PREFIX .. "resolving"
local FINAL = { done = true, dead = true, cancelled = true }
local WAITING = { blocked = true, queued = true, retrying = true }
local by_state, by_task, by_tenant = indexes("state:"), indexes("task:"), indexes("tenant:")
local lane_queues = lazily(function(lane)
  return queues["lane:" .. lane]
end)

local summary = { now = now }
local lists = lazily(new_table) -- The summary's lists. JSON would write an empty one as {}.
local attached, retiring, resolving, mailboxes = {}, {}, {}, lazily(new_table)
local news, fed_lanes = false, {} -- For other workers. A fed lane is news if jobs are left in it.

local function append(list, value)
  list[#list + 1] = value
end

-- A lane's record has the number of jobs in each unfinished state, and running totals.
local lanes = lazily(function(name)
  return records.lanes[name] or {}
end)
local changed_lanes = {}
local tenant_changes = lazily(function()
  return lazily(function()
    return 0
  end)
end)

local function count(lane, name, change)
  local record = lanes[lane]
  record[name] = (record[name] or 0) + change
  changed_lanes[lane] = record
end

local stored_tenant_counts = lazily(function(lane)
  return lazily(function(tenant)
    return tonumber(call("HGET", PREFIX .. "tenants:" .. lane, tenant)) or 0
  end)
end)

local function waiting_in(lane, tenant)
  if tenant then
    return stored_tenant_counts[lane][tenant] + tenant_changes[lane][tenant]
  end
  local record = lanes[lane]
  return (record.blocked or 0) + (record.queued or 0) + (record.retrying or 0)
end

local function move(job, state)
  local id, before = job.id, job.state
  changed[id] = job
  if before == state then
    return
  end
  job.state = state
  local lane = lanes[job.lane]
  lane[state], changed_lanes[job.lane] = (lane[state] or 0) + 1, lane
  if state ~= "running" then -- The leases are the index of that state.
    zset(by_state[state], id, "0")
  end
  if before and before ~= "running" then
    remove(by_state[before], id)
  end
  if before and before ~= "dead" then
    lane[before] = lane[before] - 1
  end
  if job.tenant and WAITING[state] ~= WAITING[before] then
    local changes = tenant_changes[job.lane]
    changes[job.tenant] = changes[job.tenant] + (WAITING[state] and 1 or -1)
  end
end

local function enqueue(job)
  move(job, "queued")
  join(job, lane_queues[job.lane])
  fed_lanes[job.lane] = true
  if job.deadline then
    zset(sorted[PREFIX .. "expiring:" .. job.lane], job.id, job.deadline)
  end
end

local function offer(job, again, rank)
  if not job.gates or promise(job, again, rank) then
    enqueue(job)
  else
    move(job, "blocked")
  end
end

-- Send a job that is nowhere to where it has to wait.
local function route(job)
  if job.pending then
    move(job, "blocked")
  elseif job.due and job.due > now then
    move(job, job.attempt and "retrying" or "scheduled")
    zset(sorted[TIMERS], job.id, job.due)
    news = true
  else
    job.due, job.place, job.ready = nil, next_count("place"), now
    offer(job, false)
  end
end

local function dequeue(job)
  leave(job, lane_queues[job.lane])
  if job.deadline then
    remove(sorted[PREFIX .. "expiring:" .. job.lane], job.id)
  end
end

-- Take a job out of its queue, gate or timer, and say whether it had a place in a queue.
local function detach(job)
  local placed = job.state == "queued" or job.parked ~= nil
  if job.state == "queued" then
    dequeue(job)
  elseif job.state == "scheduled" or job.state == "retrying" then
    remove(sorted[TIMERS], job.id)
  end
  leave_gates(job)
  return placed
end

-- Change what a waiting job is filed by, and keep its place.
local function refile(job, change)
  changed[job.id] = job
  if job.state == "running" then
    return change()
  end
  local placed = detach(job)
  change()
  if placed then
    offer(job, true)
  else
    route(job)
  end
end

local function set_priority(job, priority)
  if priority ~= job.priority then
    job.priority, job.demoted = priority, nil
  end
end

local function drop_gate(job, name)
  for i, gate in ipairs(job.gates or {}) do
    if gate == name then
      table.remove(job.gates, i)
    end
  end
  job.gates = job.gates and job.gates[1] and job.gates
end

local function link(job, terms)
  for i, ids in ipairs(terms.after_later or {}) do
    save_record("linking", job.id .. i, ids)
    set_due("linking", job.id .. i, 0)
    job.pending, news = (job.pending or 0) + 1, true
  end
  for _, id in ipairs(terms.after) do
    local dependency = jobs[id]
    if dependency and not FINAL[dependency.state] then
      zset(sorted[BLOCKS], id .. job.id, "0")
      zset(sorted[NEEDS], job.id .. id, "0")
      job.pending = (job.pending or 0) + 1
      if not dependency.needed then
        dependency.needed, changed[id] = true, dependency
      end
    end
  end
end

local function unlink(job_id, dependency_id)
  remove(sorted[BLOCKS], dependency_id .. job_id)
  remove(sorted[NEEDS], job_id .. dependency_id)
end

local function watch(job, client)
  job.watchers, changed[job.id] = job.watchers or {}, job
  for _, watcher in ipairs(job.watchers) do
    if watcher == client then
      return
    end
  end
  append(job.watchers, client)
end

local function post(client, job, result)
  if client == batch.client or records.clients[client] then
    append(mailboxes[client], { id = job.id, state = job.state, task = job.task, result = result })
  end
end

local function retire(job)
  if job.state ~= "dead" and not job.token then
    append(retiring, job.id)
  end
end

local function end_lease(job)
  remove(sorted[LEASES], job.id)
  job.token, job.alone, changed[job.id] = nil, nil, job
  if job.holds then
    return_permits(job)
  end
  if FINAL[job.state] then
    retire(job)
  end
end

local function finish(job, state, result)
  local id = job.id
  if job.state ~= "running" then
    detach(job)
  end
  if job.pending then
    flush(sorted[NEEDS])
    for _, dependency in ipairs(edges_of(NEEDS, id, -1)) do
      unlink(id, dependency)
    end
  end
  move(job, state)
  job.finished, job.pending, job.due, job.place, job.ready = now, nil, nil, nil, nil
  if job.key and records.keys[job.key] == id then
    save_record("keys", job.key, false)
  end
  if state ~= "dead" then
    hset(hashed[BODIES], id, result ~= "" and result)
  end
  if job.watchers then
    for _, client in ipairs(job.watchers) do
      if state ~= "done" or client ~= batch.client then -- Whoever sent a result knows it.
        post(client, job, result)
      end
    end
    job.watchers = nil
  end
  if job.needed then
    zset(sorted[RESOLVING], id, state == "done" and 1 or 0)
    append(resolving, id)
  end
  retire(job)
end

local function bury(job, reason, error)
  job.reason, job.error = reason, error
  zset(sorted[PREFIX .. "reason:" .. reason], job.id, "0")
  append(attached, job.id)
  finish(job, "dead")
end

-- A death that no worker decided. The process that sent this batch reports it.
local function kill(job, reason, error)
  append(lists.died, job.id)
  bury(job, reason, error)
end

local function doom(job, dependency_id, state)
  kill(job, "dependency", "it runs after job " .. dependency_id .. ", which is " .. state)
end

local function index(job, score)
  zset(by_task[job.task], job.id, score)
  if job.tenant then
    zset(by_tenant[job.tenant], job.id, score)
  end
end

local function forget(job)
  local id = job.id
  index(job, false)
  remove(by_state[job.state], id)
  if job.reason then
    remove(sorted[PREFIX .. "reason:" .. job.reason], id)
  end
  remove(hashed[JOBS], id)
  remove(hashed[BODIES], id)
  jobs[id], changed[id] = false, nil
end
