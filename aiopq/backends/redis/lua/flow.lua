-- The state machine: where a job waits in each state, and how it moves on.

local FINAL = { done = true, dead = true, cancelled = true }
local WAITING = { blocked = true, queued = true, retrying = true }

-- What the later parts offer. Most are named for the field of a batch that they take.
local steps = {}

local function indexes(kind)
  return making(function(name)
    return sorted[kind .. ":" .. name]
  end)
end

local BY_STATE, BY_TASK = indexes("state"), indexes("task")

-- A lane's record has the number of jobs in each unfinished state, and running totals.
local LANES = making(function(name)
  return records.lanes[name] or {}
end)

local by_state, by_task, lanes, changed_lanes, lane_queues, tenant_counts, tenant_changes
local summary, lists -- The lists join the summary last. JSON would write an empty one as {}.
local attached, attached_bytes -- The jobs that the reply carries, and its large bodies and results
local buried, retiring, resolving, mailboxes
local news, fed_lanes -- For other workers. A fed lane is news if jobs are left in it.

local LANE_QUEUES = making(function(name)
  changed_lanes[name] = lanes[name]
  return open_queue("lane", name, lanes[name])
end)

at_each_call(function()
  by_state, by_task = setmetatable({}, BY_STATE), setmetatable({}, BY_TASK)
  lanes, changed_lanes, lane_queues = setmetatable({}, LANES), {}, setmetatable({}, LANE_QUEUES)
  tenant_counts, tenant_changes = setmetatable({}, LISTS), setmetatable({}, LISTS)
  summary, lists, attached, attached_bytes = {}, setmetatable({}, LISTS), {}, 0
  buried, retiring, resolving, mailboxes = {}, {}, {}, setmetatable({}, LISTS)
  news, fed_lanes = false, {}
end)

local function attach(job)
  attached[#attached + 1], attached_bytes = job.id, attached_bytes + (job.more.size or 0)
end

local function reply_is_full()
  return attached_bytes > BYTES_PER_CLAIM
end

local function count(lane, name, change)
  local record = lanes[lane]
  record[name] = (record[name] or 0) + change
  changed_lanes[lane] = record
end

local function waiting_in(lane, tenant)
  if tenant then
    local stored = tenant_counts[lane]
    stored[tenant] = stored[tenant] or call("HGET", prefix .. "tenants:" .. lane, tenant) or 0
    return stored[tenant] + (tenant_changes[lane][tenant] or 0)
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
    add(by_state[state], "0", id)
  end
  if before and before ~= "running" then
    remove(by_state[before], id)
  end
  if before and before ~= "dead" then
    lane[before] = lane[before] - 1
  end
  if job.tenant and WAITING[state] ~= WAITING[before] then
    local changes = tenant_changes[job.lane]
    changes[job.tenant] = (changes[job.tenant] or 0) + (WAITING[state] and 1 or -1)
  end
end

local function enqueue(job)
  move(job, "queued")
  join(job, lane_queues[job.lane])
  fed_lanes[job.lane] = true
  if job.more.deadline then
    add(sorted["expiring:" .. job.lane], job.more.deadline, job.id)
  end
end

local function offer(job, again, rank)
  if not job.more.gates or promise(job, again, rank) then
    enqueue(job)
  else
    move(job, "blocked")
  end
end

-- Send a job that is nowhere to where it has to wait.
local function route(job)
  local due = job.more.due
  if job.more.pending then
    move(job, "blocked")
  elseif due and due > now then
    move(job, job.attempt > 0 and "retrying" or "scheduled")
    add(sorted.timers, format("%d", due), job.id)
    set_alarm(due)
    news = true
  else
    note(job, "due", nil)
    job.place, job.ready = next_count("place"), now
    offer(job, false)
  end
end

local function dequeue(job, is_served)
  leave(job, lane_queues[job.lane], is_served)
  if job.more.deadline then
    remove(sorted["expiring:" .. job.lane], job.id)
  end
end

-- Take a job out of its queue, gate or timer, and say whether it had a place in a queue.
local function detach(job)
  local placed = job.state == "queued" or job.more.parked ~= nil
  if job.state == "queued" then
    dequeue(job)
  elseif job.state == "scheduled" or job.state == "retrying" then
    remove(sorted.timers, job.id)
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
    job.priority = priority
    note(job, "demoted", nil)
  end
end

-- The list is a new one, since `holds` may be the old one.
local function set_gate(job, name, needed)
  local gates = {}
  for _, gate in ipairs(job.more.gates or NOTHING) do
    gates[#gates + 1] = gate ~= name and gate or nil
  end
  gates[#gates + 1] = needed and name or nil
  note(job, "gates", gates[1] and gates)
end

local function add_pending(job, change)
  local left = (job.more.pending or 0) + change
  note(job, "pending", left > 0 and left or nil)
end

-- The first of these jobs that is unknown, and the first that will never be done.
local function check_dependencies(ids)
  load_jobs(ids)
  local unknown, lost
  for _, id in ipairs(ids) do
    local job = jobs[id]
    unknown = unknown or not job and id
    lost = lost or job and (job.state == "dead" or job.state == "cancelled") and job
  end
  return unknown, lost
end

-- Keep the job while any dependent with an id in this range is unfinished.
local function need(job, first, last)
  local range = job.more.needed or { first, last }
  first, last = first < range[1] and first or range[1], last > range[2] and last or range[2]
  note(job, "needed", { first, last })
end

local function link(job, terms)
  if not job.more.dependent then
    note(job, "dependent", true)
    add(sorted.dependents, "0", job.id)
  end
  for i, ids in ipairs(terms.after_later or NOTHING) do
    save_record("linking", job.id .. i, ids)
    set_due("linking", job.id .. i, 0)
    add_pending(job, 1)
    news = true
  end
  for _, id in ipairs(terms.after) do
    local dependency = jobs[id]
    if dependency then
      need(dependency, job.id, job.id)
    end
    if dependency and not FINAL[dependency.state] then
      add(sorted.blocks, "0", id .. job.id)
      add(sorted.needs, "0", job.id .. id)
      add_pending(job, 1)
    end
  end
end

local function unlink(job_id, dependency_id)
  remove(sorted.blocks, dependency_id .. job_id)
  remove(sorted.needs, job_id .. dependency_id)
end

local function watch(job, client)
  if not string.find(job.watchers, client, 1, true) then
    job.watchers = job.watchers == "" and client or job.watchers .. " " .. client
    changed[job.id] = job
  end
end

local function post(client, job, result)
  if client == batch.client or records.clients[client] then
    local letter = { id = job.id, state = job.state, task = job.task, result = result }
    append(mailboxes[client], letter)
  end
end

local function tell_watchers(job, result)
  local knower = job.state == "done" and batch.client -- Whoever sent a result knows it.
  if job.watchers ~= knower then
    for client in string.gmatch(job.watchers, "%S+") do
      if client ~= knower then
        post(client, job, result)
      end
    end
  end
  job.watchers = ""
end

local function retire(job)
  if job.state ~= "dead" and not job.token then
    retiring[#retiring + 1] = job.id .. now_text
  end
end

local function end_of_lease()
  set_alarm(now + rules.lease)
  return format("%d", now + rules.lease)
end

local function end_lease(job)
  remove(sorted.leases, job.id)
  job.token, changed[job.id] = false, job
  note(job, "alone", nil)
  if job.more.holds then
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
  if job.more.pending then
    flush(sorted.needs)
    for _, dependency in ipairs(edges_of("needs", id, -1)) do
      unlink(id, dependency)
    end
    note(job, "pending", nil)
  end
  move(job, state)
  job.finished, job.place, job.ready = now, 0, 0
  note(job, "due", nil)
  local key = job.more.key
  if key and records.keys[key] == id then
    save_record("keys", key, false)
  end
  if state ~= "dead" then
    save_result(job, result or "")
  end
  tell_watchers(job, result)
  if job.more.dependent then
    note(job, "dependent", nil)
    remove(sorted.dependents, id)
  end
  if job.more.needed then
    add(sorted.resolving, state == "done" and "1" or "0", id)
    append(resolving, id)
    set_alarm(now)
  end
  retire(job)
end

local function bury(job, reason, error)
  note(job, "reason", reason)
  note(job, "error", error)
  add(sorted["reason:" .. reason], "0", job.id)
  buried[job.id] = true
  attach(job)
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

local function index(job)
  add(by_task[job.task], "0", job.id)
  if job.tenant then
    add(sorted["tenant:" .. job.tenant], "0", job.id)
  end
end

local function forget(job)
  local id = job.id
  remove(by_task[job.task], id)
  remove(by_state[job.state], id)
  if job.tenant then
    remove(sorted["tenant:" .. job.tenant], id)
  end
  if job.more.reason then
    remove(sorted["reason:" .. job.more.reason], id)
  end
  drop_body(job)
  remove(hashed.jobs, id)
  jobs[id], changed[id] = false, nil
end
