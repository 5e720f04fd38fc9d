-- Gates: the permits of one limit for one key. aiopq/jobs/limits.py explains promises and ranks.

local EXACT_STARTS = 256
local ALL_LANES = true
local touched_gates

at_each_call(function()
  touched_gates = {}
end)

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
    local gates = job.more.gates or NOTHING
    for i = 1, #gates do
      names[#names + 1] = not touched_gates[gates[i]] and gates[i] or nil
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
  local promise = format("%d:", job.more.rank) .. job.lane
  for _, name in ipairs(job.more.gates) do
    tally(gate_of(name).promises, promise, change)
  end
end

local function park(job, name)
  tally(gate_of(name).parked, job.lane, 1)
  note(job, "parked", name)
  join(job, gate_queues[name])
end

-- Take a waiting job out of its gates' books.
local function leave_gates(job)
  local parked = job.more.parked
  if parked then
    tally(gate_of(parked).parked, job.lane, -1)
    leave(job, gate_queues[parked])
    note(job, "parked", nil)
  elseif job.more.rank then
    count_promises(job, -1)
    note(job, "rank", nil)
  end
end

-- Promise the job a permit of each gate, or else park it. A newcomer parks where others are.
local function promise(job, again, rank)
  rank = rank or rank_of(job.priority)
  for _, name in ipairs(again and is_paused(job.lane) and NOTHING or job.more.gates) do
    local gate = gate_of(name)
    if (next(gate.parked) and not again) or room_for(gate, rank, job.lane) <= 0 then
      park(job, name)
      return false
    end
  end
  note(job, "rank", rank)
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
  local rank = job.more.rank
  leave_gates(job)
  for _, name in ipairs(job.more.gates) do
    if room_for(gate_of(name), rank + 1) <= 0 then
      park(job, name)
      return false
    end
  end
  for _, name in ipairs(job.more.gates) do
    count_start(gate_of(name))
  end
  note(job, "holds", job.more.gates)
  return true
end

local function return_permits(job)
  for _, name in ipairs(job.more.holds) do
    local gate = gate_of(name)
    gate.held = gate.held - 1
  end
  note(job, "holds", nil)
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
    and levels_of(gate_queues[name])[1]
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
