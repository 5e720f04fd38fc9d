-- What a client can ask for: outcomes, new jobs and commands.

local SUSPECTS = "aiopq.suspects:"
local out_of_memory = false

local function ids_in(entries, field)
  local ids = {}
  for i, entry in ipairs(entries) do
    ids[i] = entry[field]
  end
  return ids
end

-- The job, if the token is still its own. A job that was cancelled meanwhile is lost too.
local function leased(id, token)
  local job = jobs[id]
  if not (job and job.token == token and job.state == "running") then
    append(lists.lost, id .. token)
  end
  return job and job.token == token and job
end

local function renew(entries)
  load_jobs(ids_in(entries, 1))
  for _, entry in ipairs(entries) do
    if leased(entry[1], entry[2]) then
      zset(sorted[LEASES], entry[1], now + rules.lease)
    end
  end
end

local function note_progress(entries)
  for _, entry in ipairs(entries) do
    local job = job_of(entry[1])
    if job and job.token == entry[2] then
      job.progress, changed[job.id] = entry[3], job
    end
  end
end

local function complete(entries)
  load_jobs(ids_in(entries, 1))
  for _, entry in ipairs(entries) do
    local job = leased(entry[1], entry[2])
    if job then
      end_lease(job)
      if job.state == "running" then
        finish(job, "done", entry[3])
      end
    end
  end
end

local function apply(job, verdict)
  job.attempt = verdict.attempt > 0 and verdict.attempt or nil
  job.unknown_since = verdict.reason == "unknown_task" and (job.unknown_since or now) or nil
  if verdict.state == "dead" then
    count(job.lane, "poison", verdict.poison and 1 or 0)
    bury(job, verdict.reason, verdict.error)
  elseif verdict.state == "queued" then
    offer(job, true)
  else
    if verdict.state == "retrying" then
      count(job.lane, "retries", 1)
      job.error, job.priority = verdict.error, max(job.priority - verdict.demote, -100)
      job.demoted = job.demoted or verdict.demote > 0 or nil
    end
    job.due = now + verdict.delay
    route(job)
  end
end

local function settle(verdicts)
  load_jobs(ids_in(verdicts, "id"))
  for _, verdict in ipairs(verdicts) do
    local job = leased(verdict.id, verdict.token)
    if job and not verdict.linger then
      end_lease(job)
    end
    if job and job.state == "running" then
      apply(job, verdict)
    end
  end
end

-- Fold a submit into the job that has its key.
local function merge(holder, job, terms, body)
  watch(holder, batch.client)
  if terms.debounce or job.priority > holder.priority then
    refile(holder, function()
      set_priority(holder, max(job.priority, holder.priority))
      if terms.debounce then
        hset(hashed[BODIES], holder.id, body)
        holder.gates, holder.size = job.gates, job.size
        if holder.state == "scheduled" then
          holder.due = min(now + terms.debounce, holder.submitted + terms.latest)
          holder.deadline = terms.expires_in and holder.due + terms.expires_in or holder.deadline
        end
      end
    end)
  end
end

local function bound_reached(job, terms)
  if terms.unbounded then
    local lane = lanes[job.lane]
    local unfinished = waiting_in(job.lane) + (lane.scheduled or 0) + (lane.running or 0)
    return unfinished >= rules.max_jobs and "max_jobs"
  end
  if job.tenant and rules.tenant_capacity > 0 and waiting_in(job.lane, job.tenant) >= rules.tenant_capacity then
    return "tenant_capacity"
  end
  return waiting_in(job.lane) >= rules.capacity and "capacity"
end

-- Of the jobs that one runs after, the first that is unknown, and the first that will never be done.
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

local NO_TERMS = {}

-- Returns why the job was not inserted, and a detail.
local function insert(job, body)
  local terms, unknown, lost = job.terms or NO_TERMS, nil, nil
  if jobs[job.id] then
    return
  elseif out_of_memory then
    return "memory", "Redis is out of memory (maxmemory), so the job was not accepted; accepted jobs still run"
  end
  local holder = job.key and records.keys[job.key] and job_of(records.keys[job.key])
  if holder and not (terms.debounce and holder.state == "running") then
    merge(holder, job, terms, body)
    return "key", holder.id
  end
  if terms.after then
    unknown, lost = check_dependencies(terms.after)
  end
  if unknown then
    return "dependency", unknown
  end
  local bound = bound_reached(job, terms)
  if bound then
    return "full", bound
  end
  jobs[job.id] = job
  hset(hashed[BODIES], job.id, body)
  job.terms, job.submitted, job.due = nil, now, terms.at or terms.delay and now + terms.delay
  job.deadline = terms.expires_in and (job.due or now) + terms.expires_in or job.deadline
  index(job, "0")
  if job.key then
    save_record("keys", job.key, job.id)
  end
  if lost then
    return doom(job, lost.id, lost.state)
  elseif terms.after then
    link(job, terms)
  end
  route(job)
end

local function insert_all(new_jobs)
  local keys = {}
  for _, job in ipairs(new_jobs) do
    keys[#keys + 1] = job.key
  end
  load_jobs(ids_in(new_jobs, "id"))
  load_records("keys", keys)
  load_gates(new_jobs)
  for i, job in ipairs(new_jobs) do
    job.watchers = { batch.client }
    local why, detail = insert(job, ARGV[i + 1])
    if why then
      summary.refused = summary.refused or {}
      summary.refused[job.id] = { why, detail }
    end
  end
end

-- A dead job leaves the dead letters.
local function exhume(id)
  local job = job_of(id)
  if job and job.state == "dead" and job.token then
    end_lease(job)
  end
  return job and job.state == "dead" and job
end

local commands = {}

function commands.watch(command)
  local job = job_of(command.id)
  if not job then
    append(mailboxes[batch.client], { id = command.id, state = "missing" })
  elseif FINAL[job.state] then
    flush(hashed[BODIES])
    post(batch.client, job, job.state == "done" and call("HGET", BODIES, job.id) or nil)
  else
    watch(job, batch.client)
  end
end

function commands.cancel(command)
  local job = job_of(command.id)
  if not job or FINAL[job.state] then
    return false
  elseif job.token then -- Its worker must hear of it. The lease holds until the attempt has ended.
    watch(job, string.match(job.token, "^[^:]*"))
  end
  finish(job, "cancelled")
  return true
end

function commands.reprioritize(command)
  local job = job_of(command.id)
  if not job or FINAL[job.state] or job.state == "running" then
    return false
  end
  refile(job, function()
    set_priority(job, command.priority)
  end)
  return true
end

function commands.urge(command)
  local job = job_of(command.id)
  if job and not FINAL[job.state] then
    refile(job, function()
      set_priority(job, max(command.priority, job.priority))
      job.depth = command.depth > (job.depth or 0) and command.depth or job.depth
      job.waiter = command.waiter
      if command.acquit then
        drop_gate(job, SUSPECTS)
      end
    end)
  end
end

function commands.replay(command)
  local job = exhume(command.id)
  if not job then
    return { "missing", "" }
  elseif job.key and records.keys[job.key] then
    return { "key", records.keys[job.key] }
  end
  local _, lost = check_dependencies(command.after)
  if lost then
    return { "dependency", lost.id }
  elseif job.key then
    save_record("keys", job.key, job.id)
  end
  remove(sorted[PREFIX .. "reason:" .. job.reason], job.id)
  remove(sorted[RESOLVING], job.id)
  for field in string.gmatch("attempt crashes deadline demoted depth error finished progress reason started unknown_since waiter", "%S+") do
    job[field] = nil
  end
  job.submitted, job.detached = now, true
  drop_gate(job, SUSPECTS)
  link(job, command)
  route(job)
  return { "replayed", job.task }
end

function commands.purge(command)
  local job = exhume(command.id)
  if job then
    forget(job)
  end
  return job and true or false
end

function commands.lane(command)
  local lane = lanes[command.lane]
  lane.capacity = command.capacity or lane.capacity
  if command.paused ~= nil then
    lane.paused, news = command.paused, math.huge
  end
  changed_lanes[command.lane] = lane
  return true
end

function commands.rejected(command)
  count(command.lane, "rejections", 1)
end

function commands.save_schedule(command)
  local stored = records.schedules[command.name]
  if (stored and stored.version or "") ~= command.expected then
    return false
  end
  save_record("schedules", command.name, { version = command.version, text = command.text })
  set_due("schedules", command.name, command.due)
  news = math.huge
  if command.job then
    insert(command.job, command.body)
  end
  return true
end

function commands.remove_schedule(command)
  local existed = records.schedules[command.name] and true or false
  save_record("schedules", command.name, false)
  set_due("schedules", command.name, false)
  return existed
end

local function obey(list)
  for _, command in ipairs(list) do
    local answer = commands[command["do"]](command)
    if command.n then
      summary.answers = summary.answers or {}
      summary.answers[command.n] = answer
    end
  end
end
