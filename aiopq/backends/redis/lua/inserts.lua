-- New jobs, and the guards that they pass: key, dependencies and capacity.

local NO_MEMORY = "Redis is out of memory (maxmemory), so the job was not accepted; "
  .. "accepted jobs still run"
local out_of_memory = false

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
  if
    job.tenant
    and rules.tenant_capacity > 0
    and waiting_in(job.lane, job.tenant) >= rules.tenant_capacity
  then
    return "tenant_capacity"
  end
  return waiting_in(job.lane) >= rules.capacity and "capacity"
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

local NO_TERMS = {}

-- Returns why the job was not inserted, and a detail. A schedule's tick is never refused.
local function insert(job, body, is_tick)
  local terms, unknown, lost = job.terms or NO_TERMS, nil, nil
  if jobs[job.id] then
    return
  elseif out_of_memory and not is_tick then
    return "memory", NO_MEMORY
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
  local bound = not is_tick and bound_reached(job, terms)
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
