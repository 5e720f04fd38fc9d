-- Queues: joining, leaving, and who is next.

local PLACES = 2 ^ 46
local batch, rules -- Those of the exchange that is being served

local counters -- Loaded, and then saved, only if they move
local lane_queues, gate_queues, touched_lines

-- A queue has levels, and a level has a line for each tenant. Only a lane's lines are counted.
local function queues_of(kind)
  return making(function(owner)
    local name = queue_name(kind, owner)
    return { name = name, arrivals = sorted["arrivals:" .. name], counted = kind == "lane" }
  end)
end

local LANE_QUEUES, GATE_QUEUES = queues_of("lane"), queues_of("gate")

at_each_call(function()
  lane_queues, gate_queues = setmetatable({}, LANE_QUEUES), setmetatable({}, GATE_QUEUES)
  counters, touched_lines = nil, {}
end)

local function level_in(queue, value)
  local level = queue[value]
  if not level then
    local text = format("%d", value)
    level = { queue = queue, text = text, name = queue.name .. ":" .. text, lines = {} }
    queue[value] = level
  end
  return level
end

local function line_in(level, tenant)
  local line = level.lines[tenant]
  if not line then
    local ids = sorted["line:" .. level.name .. ":" .. tenant]
    line = { level = level, tenant = tenant, ids = ids, touched = false }
    level.lines[tenant] = line
  end
  return line
end

local function next_count(name)
  counters = counters or records.counters.all or { place = 0, turn = 0 }
  counters[name] = counters[name] + 1
  return counters[name]
end

local function level_of(job)
  return 2 * job.priority - (job.more.demoted and 1 or 0)
end

local function arrival_of(job)
  return job.place - (job.more.depth or 0) * PLACES
end

local function touch_line(job, queue)
  local line = line_in(level_in(queue, level_of(job)), job.tenant or "")
  if not line.touched then
    line.touched = true
    append(touched_lines, line)
  end
  return line
end

local function join(job, queue)
  local line, arrival = touch_line(job, queue), format("%d", arrival_of(job))
  add(line.ids, arrival, job.id)
  add(queue.arrivals, arrival, job.id)
  line.joined = true
end

local function leave(job, queue)
  remove(touch_line(job, queue).ids, job.id)
  remove(queue.arrivals, job.id)
end

-- A line that has had its turn goes to the back of its ring. So does a new one, after those.
local function file_line(line)
  local level, size = line.level, call("ZCARD", line.ids.key)
  if level.queue.counted and size > 0 then
    add(sorted["sizes:" .. level.name], format("%d", size), line.tenant)
  elseif level.queue.counted then
    remove(sorted["sizes:" .. level.name], line.tenant)
  end
  if size == 0 then
    remove(sorted["ring:" .. level.name], line.tenant)
  elseif line.turn then
    add(sorted["ring:" .. level.name], format("%d", line.turn), line.tenant)
  elseif line.joined then
    level.newcomers = level.newcomers or {}
    append(level.newcomers, format("%d", next_count("turn")))
    append(level.newcomers, line.tenant)
  end
  local may_change_levels = size == 0 or line.joined
  line.touched, line.joined, line.turn = false, false, false
  return may_change_levels
end

local function file_level(level)
  local ring, newcomers = prefix .. "ring:" .. level.name, level.newcomers or NOTHING
  for first = 1, #newcomers, CHUNK do
    write("ZADD", ring, "NX", unpack(newcomers, first, min(first + CHUNK - 1, #newcomers)))
  end
  local levels = prefix .. "levels:" .. level.queue.name
  if newcomers[1] or call("EXISTS", ring) == 1 then
    write("ZADD", levels, level.text, level.text)
  else
    write("ZREM", levels, level.text)
  end
  level.newcomers, level.queue.levels = nil, nil
end

-- Bring the sorted sets up to date, and with them which lines and levels exist.
local function flush_queues()
  flush_all()
  if not touched_lines[1] then
    return
  end
  local levels = {}
  for i = 1, #touched_lines do
    if file_line(touched_lines[i]) then
      levels[touched_lines[i].level] = true
    end
  end
  touched_lines = {}
  flush_all()
  for level in pairs(levels) do
    file_level(level)
  end
end

-- From the highest down, as of the latest flush.
local function levels_of(queue)
  if not queue.levels then
    local levels = call("ZREVRANGE", prefix .. "levels:" .. queue.name, "0", "-1")
    for i = 1, #levels do
      levels[i] = tonumber(levels[i])
    end
    queue.levels = levels
  end
  return queue.levels
end

local function range_of(key, first, size)
  return call("ZRANGE", key, format("%d", first), format("%d", first + size - 1))
end

-- The lines of a level that can get one of the next `count` turns.
local function open_ring(level, count)
  local ring = range_of(prefix .. "ring:" .. level.name, 0, count + 1)
  for i = 1, #ring do
    ring[i] = { line = line_in(level, ring[i]), ids = NOTHING, read = 0, index = 0 }
  end
  ring.head, ring.share = 1, math.ceil(count / max(#ring, 1))
  return ring
end

-- A level's next id, with the tenants taking turns. A line that is alone need not move.
local function next_in(ring, taken)
  while ring[ring.head] do
    local reader = ring[ring.head]
    local id = reader.ids[reader.index + 1]
    if not id and not reader.exhausted then
      local size = max(ring.share, reader.read)
      reader.ids, reader.index = range_of(reader.line.ids.key, reader.read, size), 0
      reader.read, id = reader.read + size, reader.ids[1]
      if #reader.ids < size then
        reader.exhausted = true
      end
    end
    reader.index = reader.index + 1
    if not id then
      ring.head = ring.head + 1
    elseif not taken[id] then
      if ring[ring.head + 1] then
        ring.head, ring[#ring + 1] = ring.head + 1, reader
        reader.line.turn = next_count("turn")
      end
      return id
    end
  end
end

-- The highest level goes first. For reserved turns a cursor walks down the levels and wraps.
local function pick_by_level(queue, count, turn)
  local ids, reserved, taken, rings, levels, top = {}, {}, {}, {}, levels_of(queue), 1
  local function take_from(level)
    rings[level] = rings[level] or open_ring(level_in(queue, level), count)
    return next_in(rings[level], taken)
  end
  local function reserved_pick()
    local first = top
    while levels[first] and turn.cursor and levels[first] >= turn.cursor do
      first = first + 1
    end
    for step = 0, #levels - top do
      local level, id = levels[(first + step - top) % (#levels - top + 1) + top], nil
      if level % 2 == 1 then -- A demoted job gets the turn only as the oldest of all.
        id = range_of(queue.arrivals.key, 0, 1)[1]
        id = not taken[id] and level_of(job_of(id)) == level and id
      elseif level ~= turn.last then
        id = take_from(level)
      end
      if id then
        turn.cursor = level
        return id, level
      end
    end
  end
  local size, starts, period = 0, turn.starts or 0, rules.period
  while size < count and levels[top] do
    local is_reserved, id, level = period > 0 and (starts + 1) % period == 0, nil, nil
    if is_reserved and levels[top + 1] then
      id, level = reserved_pick()
    end
    if not id then
      id, level = take_from(levels[top]), levels[top]
    end
    if id then
      size, starts = size + 1, starts + 1
      turn.last, taken[id], ids[size] = level, true, id
      if is_reserved then
        append(reserved, id)
      end
    else
      top = top + 1
    end
  end
  turn.starts = starts
  return ids, reserved
end

local function leaves_frontier_sooner(a, b)
  if a.more.depth or b.more.depth or a.priority == b.priority then
    return arrival_of(a) < arrival_of(b)
  end
  return a.priority > b.priority
end

-- The oldest jobs form the frontier, which empties by priority before the next ones move in.
local function pick_by_frontier(queue, count, turn)
  local oldest = range_of(queue.arrivals.key, 0, count + rules.period)
  load_jobs(oldest)
  local ids, first = {}, 1
  while #ids < count and oldest[first] do
    if arrival_of(jobs[oldest[first]]) > (turn.edge or 0) then
      turn.edge = arrival_of(jobs[oldest[min(first + rules.period - 1, #oldest)]])
    end
    local frontier = {}
    while oldest[first] and arrival_of(jobs[oldest[first]]) <= (turn.edge or 0) do
      frontier[#frontier + 1], first = jobs[oldest[first]], first + 1
    end
    table.sort(frontier, leaves_frontier_sooner)
    for i = 1, min(#frontier, count - #ids) do
      append(ids, frontier[i].id)
    end
  end
  return ids, NOTHING
end

-- Who is next, and which of them have a reserved turn. They are still in the queue.
local function pick(queue, count, turn)
  return (rules.frontier and pick_by_frontier or pick_by_level)(queue, count, turn)
end
