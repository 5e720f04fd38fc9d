-- Lets parked jobs through their gates.

local function has_waited_longer(a, b)
  return a.arrival < b.arrival
end

-- For each gate with room, the jobs that are next. A job can take the permits of several gates,
-- so the gate whose next job has waited longest comes first.
local function plan_releases()
  local releases, passing = {}, {}
  for name, gate in pairs(touched_gates) do
    local room = min(may_pass(name), STEP - #passing)
    if room > 0 then
      local ids, reserved, turn = steps.pick(queue_at(name), room, gate)
      append(releases, { gate = name, ids = ids, reserved = reserved, turn = turn, arrival = 0 })
      for i = 1, #ids do
        passing[#passing + 1] = ids[i]
      end
    end
  end
  load_jobs(passing)
  for i = 1, #releases do
    local first = jobs[releases[i].ids[1]]
    releases[i].arrival = first and arrival_of(first) or 0
  end
  table.sort(releases, has_waited_longer)
  return releases
end

local function release(plan, shared)
  local ranks = plan.reserved[1] and {} or NOTHING
  for _, id in ipairs(plan.reserved) do
    ranks[id] = UNBEATABLE
  end
  copy_turn(plan.turn, gate_of(plan.gate))
  for _, id in ipairs(plan.ids) do
    local job = jobs[id]
    if job and job.more.parked == plan.gate then
      leave_gates(job, true)
      offer(job, true, ranks[id])
      for i = 1, #job.more.gates do
        shared[job.more.gates[i]] = true
      end
    else
      drop_stray(id, queue_at(plan.gate))
    end
  end
end

-- Let through the parked jobs that there is room for.
function steps.review_gates()
  if not next(touched_gates) then
    return
  end
  local shared = {}
  for _, plan in ipairs(plan_releases()) do
    -- Where a job from another gate has taken room, the next review goes on.
    if not shared[plan.gate] or may_pass(plan.gate) >= #plan.ids then
      release(plan, shared)
    end
  end
end
