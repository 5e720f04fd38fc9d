-- What a worker reports of the jobs that it holds. Each write must show the lease's token.

-- The job, if the token is still its own. A job that was cancelled meanwhile is lost too.
local function leased(id, token)
  local job = jobs[id]
  if not (job and job.token == token and job.state == "running") then
    append(lists.lost, id .. token)
  end
  return job and job.token == token and job
end

function steps.renew(entries)
  load_jobs(entries, 1)
  local expiry = end_of_lease()
  for _, entry in ipairs(entries) do
    if leased(entry[1], entry[2]) then
      add(sorted.leases, expiry, entry[1])
    end
  end
end

function steps.progress(entries)
  for _, entry in ipairs(entries) do
    local job = job_of(entry[1])
    if job and job.token == entry[2] then
      note(job, "progress", entry[3])
    end
  end
end

function steps.done(entries)
  load_gates(load_jobs(entries, 1))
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
  local is_unknown = verdict.reason == "unknown_task" and verdict.state ~= "dead"
  job.attempt = verdict.attempt
  note(job, "unknown_since", is_unknown and (job.more.unknown_since or now) or nil)
  if verdict.state == "dead" then
    count(job.lane, "poison", verdict.poison and 1 or 0)
    bury(job, verdict.reason, verdict.error)
  elseif verdict.state == "queued" then
    offer(job, true)
  else
    if verdict.state == "retrying" then
      count(job.lane, "retries", 1)
      if job.more.crashes then -- Its process has outlived this attempt.
        note(job, "crashes", nil)
        set_gate(job, SUSPECTS_GATE, false)
      end
      job.priority = max(job.priority - verdict.demote, -100)
      note(job, "error", verdict.error)
      note(job, "demoted", job.more.demoted or verdict.demote > 0 or nil)
    end
    note(job, "due", now + verdict.delay)
    route(job)
  end
end

function steps.settle(verdicts)
  load_gates(load_jobs(verdicts, "id"))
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
