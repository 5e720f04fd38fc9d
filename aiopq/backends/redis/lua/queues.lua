-- Queues: joining, leaving, and who is next.

local PLACES = 2 ^ 46
local batch = decode(ARGV[1])
local rules = batch.rules

local counters -- Loaded, and then saved, only if they move

local function next_count(name)
  counters = counters or records.counters.all or { place = 0, turn = 0 }
  counters[name] = counters[name] + 1
  return counters[name]
end

local function level_of(job)
  return 2 * job.priority - (job.demoted and 1 or 0)
end

local function arrival_of(job)
  return job.place - (job.depth or 0) * PLACES
end

-- queues[queue].levels[level].lines[tenant], for those that this script has had to do with
local queues = lazily(function(queue)
  return {
    arrivals = queue_key("arrivals", queue),
    levels = lazily(function(level)
      return {
        ring = queue_key("ring", queue, level),
        lines = lazily(function(tenant)
          return {
            key = queue_key("line", queue, level, tenant),
            queue = queue,
            level = level,
            tenant = tenant,
          }
        end),
      }
    end),
  }
end)
local touched_lines = {}

local function set_member(job, queue, arrival)
  local line = queue.levels[level_of(job)].lines[job.tenant or ""]
  zset(sorted[line.key], job.id, arrival)
  zset(sorted[queue.arrivals], job.id, arrival)
  if not line.touched then
    line.touched = true
    touched_lines[#touched_lines + 1] = line
  end
end

local function join(job, queue)
  set_member(job, queue, string.format("%d", arrival_of(job)))
end

local function leave(job, queue)
  set_member(job, queue, false)
end

-- Bring the sorted sets up to date, and with them which lines and levels exist.
local function flush_queues()
  flush_all()
  if #touched_lines == 0 then
    return
  end
  local newcomers, levels = lazily(new_table), {}
  for _, line in ipairs(touched_lines) do
    local ring = queues[line.queue].levels[line.level].ring
    local size = call("ZCARD", line.key)
    zset(sorted[queue_key("sizes", line.queue, line.level)], line.tenant, size > 0 and size)
    if size == 0 or line.turn then
      zset(sorted[ring], line.tenant, size > 0 and line.turn)
    else
      local waiting = newcomers[ring]
      waiting[#waiting + 1], waiting[#waiting + 2] = next_count("turn"), line.tenant
    end
    levels[ring], line.touched, line.turn = line, nil, nil
  end
  touched_lines = {}
  flush_all()
  for ring, waiting in pairs(newcomers) do
    for first = 1, #waiting, CHUNK do
      write("ZADD", ring, "NX", unpack(waiting, first, min(first + CHUNK - 1, #waiting)))
    end
  end
  for ring, line in pairs(levels) do
    zset(
      sorted[queue_key("levels", line.queue)],
      line.level,
      call("EXISTS", ring) == 1 and line.level
    )
  end
  flush_all()
end

local function levels_of(queue, most)
  local levels = call("ZREVRANGE", queue_key("levels", queue), 0, most and most - 1 or -1)
  for i, level in ipairs(levels) do
    levels[i] = tonumber(level)
  end
  return levels
end

-- A function that gives a level's ids one by one, with the tenants taking turns.
local function taking_turns(queue, value, count, taken)
  local level = queues[queue].levels[value]
  local ring, head = {}, 1
  for i, tenant in ipairs(call("ZRANGE", level.ring, 0, count - 1)) do
    ring[i] = { line = level.lines[tenant], ids = {}, read = 0, index = 0 }
  end
  local share = math.ceil(count / max(#ring, 1))
  return function()
    while ring[head] do
      local reader = ring[head]
      if reader.index == #reader.ids and not reader.exhausted then
        local size = max(share, reader.read)
        reader.ids, reader.index =
          call("ZRANGE", reader.line.key, reader.read, reader.read + size - 1), 0
        reader.read, reader.exhausted = reader.read + size, #reader.ids < size
      end
      reader.index = reader.index + 1
      local id = reader.ids[reader.index]
      if not id then
        head = head + 1
      elseif not taken[id] then
        if ring[head + 1] or not reader.line.turn then
          head, ring[#ring + 1] = head + 1, reader
          reader.line.turn = next_count("turn")
        end
        return id
      end
    end
  end
end

-- The highest level goes first. For reserved turns a cursor walks down the levels and wraps.
local function pick_by_level(queue, count, turn)
  local ids, reserved, taken, levels = {}, {}, {}, levels_of(queue)
  local readers = lazily(function(level)
    return taking_turns(queue, level, count, taken)
  end)
  local function reserved_pick()
    local first = 1
    while levels[first] and turn.cursor and levels[first] >= turn.cursor do
      first = first + 1
    end
    for step = 0, #levels - 1 do
      local level, id = levels[(first + step - 1) % #levels + 1], nil
      if level % 2 == 1 then -- A demoted job gets the turn only as the oldest of all.
        id = call("ZRANGE", queues[queue].arrivals, 0, 0)[1]
        id = not taken[id] and level_of(job_of(id)) == level and id
      elseif level ~= turn.last then
        id = readers[level]()
      end
      if id then
        turn.cursor = level
        return id, level
      end
    end
  end
  local starts, period = turn.starts or 0, rules.period
  while #ids < count and levels[1] do
    local is_reserved, id, level = period > 0 and (starts + 1) % period == 0, nil, nil
    if is_reserved and levels[2] then
      id, level = reserved_pick()
    end
    if not id then
      id, level = readers[levels[1]](), levels[1]
    end
    if id then
      starts, turn.last, taken[id], ids[#ids + 1] = starts + 1, level, true, id
      reserved[#reserved + 1] = is_reserved and id or nil
    else
      table.remove(levels, 1)
    end
  end
  turn.starts = starts
  return ids, reserved
end

-- The oldest jobs form the frontier, which empties by priority before the next ones move in.
local function pick_by_frontier(queue, count, turn)
  local oldest = call("ZRANGE", queues[queue].arrivals, 0, count + rules.period - 1)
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
    table.sort(frontier, function(a, b)
      if a.depth or b.depth or a.priority == b.priority then
        return arrival_of(a) < arrival_of(b)
      end
      return a.priority > b.priority
    end)
    for i = 1, min(#frontier, count - #ids) do
      ids[#ids + 1] = frontier[i].id
    end
  end
  return ids, {}
end

-- Who is next, and which of them have a reserved turn. They are still in the queue.
local function pick(queue, count, turn)
  local ids, reserved = (rules.frontier and pick_by_frontier or pick_by_level)(queue, count, turn)
  load_jobs(ids)
  return ids, reserved
end
