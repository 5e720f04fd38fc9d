-- The commands of a batch. Each is the function of that name.

local FORGOTTEN_BY_REPLAY =
  "attempt crashes deadline demoted depth error finished progress reason started waiter"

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

function commands.last_try(command)
  local job = job_of(command.id)
  if job and job.token == command.token then
    job.alone, changed[job.id] = true, job
  end
  return true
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
  for field in string.gmatch(FORGOTTEN_BY_REPLAY, "%S+") do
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
    lane.paused, news = command.paused, true
    records.lanes[command.lane] = lane
    for _, name in ipairs(call("HKEYS", PREFIX .. "gates")) do
      set_due("gates", name, 0)
    end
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
  news = true
  if command.job then
    insert(command.job, command.body, true)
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
