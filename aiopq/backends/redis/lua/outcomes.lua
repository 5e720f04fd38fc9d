-- What a worker reports of the jobs that it holds. Each write must show the lease's token.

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
