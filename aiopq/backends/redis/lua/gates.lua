-- Gates: the permits of one limit for one key. aiopq/jobs/limits.py explains promises and ranks.

local ALL_LANES = true
local NO_BOUNDS = { 0, 0, 0 }
local touched_gates

at_each_call(function()
  touched_gates = {}
end)

local function pack_gate(gate)
  local bounds = gate.bounds
  return cmsgpack.pack(
    bounds[1], bounds[2], bounds[3], gate.held, gate.promises, gate.parked, gate.window,
    gate.recent, gate.due, gate.length, gate.home_level, gate.home_tenant, gate.spread,
    gate.starts, gate.last, gate.cursor, gate.edge
  )
end

-- A gate is also the record of its queue, and the policy's turn there.
-- A process that knows the limit has the last word on its bounds.
local function open_gate(name, packed)
  local concurrency, rate, period, held, promises, parked, window,
    recent, due, length, home_level, home_tenant, spread,
    starts, last, cursor, edge = cmsgpack.unpack(packed or "")
  local gate = {
    bounds = rules.limits[string.match(name, "^[^:]*")]
      or packed and { concurrency, rate, period }
      or NO_BOUNDS,
    held = held or 0,
    promises = promises or {},
    parked = parked or {},
    window = window,
    recent = recent or 0,
    due = due,
    length = length or 0,
    home_level = home_level,
    home_tenant = home_tenant,
    spread = spread,
    starts = starts,
    last = last,
    cursor = cursor,
    edge = edge,
    queue = false,
  }
  while window and window[1] and window[1][1] + gate.bounds[3] < now do
    gate.recent = gate.recent - table.remove(window, 1)[2]
  end
  touched_gates[name] = gate
  return gate
end

local function gate_of(name)
  return touched_gates[name] or open_gate(name, call("HGET", prefix .. "gates", name))
end

local function load_gates(some_jobs)
  local names = {}
  for i = 1, #some_jobs do
    local gates = some_jobs[i] and some_jobs[i].more.gates or NOTHING
    for j = 1, #gates do
      names[#names + 1] = not touched_gates[gates[j]] and gates[j] or nil
    end
  end
  local found = read_fields("gates", names)
  for i = 1, #found do
    if not touched_gates[names[i]] then
      open_gate(names[i], found[i])
    end
  end
end

local function queue_at(name)
  local gate = gate_of(name)
  gate.queue = gate.queue or open_queue("gate", name, gate)
  return gate.queue
end

local function is_paused(lane)
  local record = records.lanes[lane]
  return record and record.paused
end

local function count_parked(gate, lane, change)
  local count = (gate.parked[lane] or 0) + change
  gate.parked[lane] = count > 0 and count or nil
end

local function free_permits(gate)
  local concurrency, rate = gate.bounds[1], gate.bounds[2]
  local free = concurrency > 0 and concurrency - gate.held or math.huge
  return rate > 0 and min(free, rate - gate.recent) or free
end

local function room_for(gate, rank, lane)
  local free = free_permits(gate)
  for i = 1, #gate.promises do
    local promised, to, count = unpack(gate.promises[i])
    if promised >= rank and (to == lane or lane == ALL_LANES or not is_paused(to)) then
      free = free - count
    end
  end
  return free
end

local function rank_of(priority)
  return rules.frontier and UNBEATABLE or priority
end

local function count_promise(promises, rank, lane, change)
  for i = 1, #promises do
    local entry = promises[i]
    if entry[1] == rank and entry[2] == lane then
      entry[3] = entry[3] + change
      return entry[3] <= 0 and table.remove(promises, i)
    end
  end
  promises[#promises + 1] = change > 0 and { rank, lane, change } or nil
end

local function count_promises(job, change)
  local gates = job.more.gates
  for i = 1, #gates do
    count_promise(gate_of(gates[i]).promises, job.more.rank, job.lane, change)
  end
end

local function park(job, name)
  count_parked(gate_of(name), job.lane, 1)
  note(job, "parked", name)
  join(job, queue_at(name))
end

-- Take a waiting job out of its gates' books.
local function leave_gates(job, is_served)
  local parked = job.more.parked
  if parked then
    count_parked(gate_of(parked), job.lane, -1)
    leave(job, queue_at(parked), is_served)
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
    if (gate.length > 0 and not again) or room_for(gate, rank, job.lane) <= 0 then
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
  gate.window = gate.window or {}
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
  local gate, paused = gate_of(name), 0
  if gate.length == 0 or free_permits(gate) <= 0 then
    return 0
  end
  for lane, count in pairs(gate.parked) do
    paused = paused + (is_paused(lane) and count or 0)
  end
  local lane = paused == gate.length and ALL_LANES -- Then no paused lane is in anyone's way.
  local top = gate.spread and levels_of(queue_at(name))[1] or gate.home_level
  local room = room_for(gate, rank_of(floor((top + 1) / 2)), lane)
  return room > 0 and min(room + (lane and 0 or paused), gate.length) or 0
end

-- Save each gate with the time of its next review, or forget one that has gone idle.
local function save_gates()
  for name, gate in pairs(touched_gates) do
    local entry = gate.window and gate.window[gate.length > 0 and 1 or #gate.window]
    local due = may_pass(name) > 0 and now or entry and entry[1] + gate.bounds[3] + 1
    if due or gate.due then
      set_due("gates", name, due)
    end
    gate.due = due
    if due or gate.held > 0 or gate.length > 0 or gate.promises[1] then
      add(hashed.gates, name, pack_gate(gate))
    else
      remove(hashed.gates, name)
    end
  end
end
