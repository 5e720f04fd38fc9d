-- Gates: the permits of one limit for one key. aiopq/jobs/limits.py explains promises and ranks.

local UNBEATABLE, EXACT_STARTS = 1000, 256
local SUSPECTS = "aiopq.suspects:"
local ALL_LANES = true
local touched_gates = {}

-- A process that knows the limit has the last word on its bounds.
local function gate_of(name)
  if touched_gates[name] then
    return touched_gates[name]
  end
  local gate = records.gates[name]
    or {
      bounds = { 0, 0, 0 },
      held = 0,
      parked = {},
      recent = 0,
      promises = {},
      window = {},
      turn = {},
    }
  gate.bounds = rules.limits[string.match(name, "^[^:]*")] or gate.bounds
  while gate.window[1] and gate.window[1][1] + gate.bounds[3] < now do
    gate.recent = gate.recent - table.remove(gate.window, 1)[2]
  end
  touched_gates[name] = gate
  return gate
end

local function load_gates(some_jobs)
  local names = {}
  for _, job in ipairs(some_jobs) do
    for i = 1, job.gates and #job.gates or 0 do
      names[#names + 1] = job.gates[i]
    end
  end
  load_records("gates", names)
end

local function is_paused(lane)
  return records.lanes[lane] and records.lanes[lane].paused
end

-- Change a count, and keep none that is zero.
local function tally(counts, key, change)
  local count = (counts[key] or 0) + change
  counts[key] = count > 0 and count or nil
end

local function room_for(gate, rank, lane)
  local concurrency, rate = gate.bounds[1], gate.bounds[2]
  local free = concurrency > 0 and concurrency - gate.held or math.huge
  if rate > 0 then
    free = min(free, rate - gate.recent)
  end
  for promise, count in pairs(gate.promises) do
    local promised, to = string.match(promise, "^([^:]*):(.*)")
    if tonumber(promised) >= rank and (to == lane or lane == ALL_LANES or not is_paused(to)) then
      free = free - count
    end
  end
  return free
end

local function rank_of(priority)
  return rules.frontier and UNBEATABLE or priority
end

local function count_promises(job, change)
  local promise = string.format("%d:", job.rank) .. job.lane
  for _, name in ipairs(job.gates) do
    tally(gate_of(name).promises, promise, change)
  end
end

local function park(job, name)
  tally(gate_of(name).parked, job.lane, 1)
  job.parked = name
  join(job, queues["gate:" .. name])
end

-- Take a waiting job out of its gates' books.
local function leave_gates(job)
  if job.parked then
    tally(gate_of(job.parked).parked, job.lane, -1)
    leave(job, queues["gate:" .. job.parked])
    job.parked = nil
  elseif job.rank then
    count_promises(job, -1)
    job.rank = nil
  end
end

-- Promise the job a permit of each gate, or else park it. A newcomer parks where others are.
local function promise(job, again, rank)
  rank = rank or rank_of(job.priority)
  for _, name in ipairs(again and is_paused(job.lane) and {} or job.gates) do
    local gate = gate_of(name)
    if (next(gate.parked) and not again) or room_for(gate, rank, job.lane) <= 0 then
      park(job, name)
      return false
    end
  end
  job.rank = rank
  count_promises(job, 1)
  return true
end

local function count_start(gate)
  gate.held = gate.held + 1
  if gate.bounds[2] == 0 then
    return
  end
  local window, size = gate.window, #gate.window
  local coarse = size > EXACT_STARTS and now - window[size - 1][1] < gate.bounds[3] / EXACT_STARTS
  if coarse or (size > 0 and window[size][1] == now) then
    window[size] = { now, window[size][2] + 1 }
  else
    window[size + 1] = { now, 1 }
  end
  gate.recent = gate.recent + 1
end

-- Turn the job's promises into permits or, if one went to a better claim, park it.
local function take_permits(job)
  local rank = job.rank
  leave_gates(job)
  for _, name in ipairs(job.gates) do
    if room_for(gate_of(name), rank + 1) <= 0 then
      park(job, name)
      return false
    end
  end
  job.holds = {}
  for i, name in ipairs(job.gates) do
    count_start(gate_of(name))
    job.holds[i] = name
  end
  return true
end

local function return_permits(job)
  for _, name in ipairs(job.holds) do
    local gate = gate_of(name)
    gate.held = gate.held - 1
  end
  job.holds = nil
end

-- How many parked jobs could pass. The queues must have been flushed.
local function may_pass(name)
  local gate, ready, paused = gate_of(name), 0, 0
  for lane, count in pairs(gate.parked) do
    if is_paused(lane) then
      paused = paused + count
    else
      ready = ready + count
    end
  end
  local lane = ready == 0 and ALL_LANES -- Then no paused lane is in anyone's way.
  local top = ready + paused > 0
    and room_for(gate, UNBEATABLE, lane) > 0
    and levels_of("gate:" .. name, 1)[1]
  local room = top and room_for(gate, rank_of(floor((top + 1) / 2)), lane) or 0
  return room > 0 and min(room + (lane and 0 or paused), ready + paused) or 0
end

-- Save each gate with the time of its next review, or forget one that has gone idle.
local function save_gates()
  for name, gate in pairs(touched_gates) do
    local entry = gate.window[next(gate.parked) and 1 or #gate.window]
    local due = may_pass(name) > 0 and now or entry and entry[1] + gate.bounds[3] + 1
    local in_use = due or gate.held > 0 or next(gate.parked) or next(gate.promises)
    if due or gate.due then
      set_due("gates", name, due)
    end
    gate.due = due
    save_record("gates", name, in_use and gate or false)
  end
end
