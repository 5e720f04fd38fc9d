-- Queues: joining and leaving. A queue has levels, and a level has a line for each tenant.
--
-- Most queues have one line, and need no index of their lines. So the job that joins an empty
-- queue names its home line, which has a key of its own. Once a job joins another line the queue
-- is spread, and has indexes until it is empty. The record of its lane or gate keeps track of that.

local touched_lines, spread_queues

at_each_call(function()
  touched_lines, spread_queues = {}, {}
end)

local function open_queue(kind, owner, record)
  local home = sorted_set(prefix .. "home:" .. kind .. ":" .. owner)
  return { kind = kind, owner = owner, record = record, home = home }
end

-- The name has its length, since a level and a tenant may follow.
local function index_of(queue)
  local index = spread_queues[queue]
  if not index then
    local name = format("%d:%s:", #queue.kind + #queue.owner + 1, queue.kind) .. queue.owner
    index = { name = name, arrivals = sorted["arrivals:" .. name], levels = {}, values = false }
    spread_queues[queue] = index
  end
  return index
end

local function level_in(queue, value)
  local index = index_of(queue)
  local level = index.levels[value]
  if not level then
    local text = format("%d", value)
    level =
      { queue = queue, value = value, text = text, name = index.name .. ":" .. text, lines = {} }
    index.levels[value] = level
  end
  return level
end

local function is_home(record, value, tenant)
  return record.home_level == value and record.home_tenant == tenant
end

local function line_in(level, tenant)
  local line = level.lines[tenant]
  if not line then
    local ids = is_home(level.queue.record, level.value, tenant) and level.queue.home
      or sorted_set(prefix .. "line:" .. level.name .. ":" .. tenant)
    line =
      { level = level, tenant = tenant, ids = ids, touched = false, joined = false, turn = false }
    level.lines[tenant] = line
  end
  return line
end

local function level_of(job)
  return 2 * job.priority - (job.more.demoted and 1 or 0)
end

local function arrival_of(job)
  return job.place - (job.more.depth or 0) * PLACES
end

local function touch_line(queue, value, tenant)
  local line = line_in(level_in(queue, value), tenant)
  if not line.touched then
    line.touched = true
    append(touched_lines, line)
  end
  return line
end

local function join(job, queue)
  local record, value, tenant = queue.record, level_of(job), job.tenant or ""
  local size, arrival = record.length or 0, format("%d", arrival_of(job))
  if size == 0 and not record.spread then
    record.home_level, record.home_tenant = value, tenant
  end
  record.length = size + 1
  local at_home = is_home(record, value, tenant)
  if not (at_home or record.spread) then
    record.spread = true
    touch_line(queue, record.home_level, record.home_tenant).joined = true
  end
  local line = record.spread and touch_line(queue, value, tenant)
  if line then
    line.joined = true
  end
  add(line and line.ids or queue.home, arrival, job.id)
  if not at_home then
    add(index_of(queue).arrivals, arrival, job.id)
  end
end

-- If the job leaves because its turn has come, its tenant goes to the back.
local function leave(job, queue, is_served)
  local record = queue.record
  local line = record.spread and touch_line(queue, level_of(job), job.tenant or "")
  local ids = line and line.ids or queue.home
  record.length = record.length - 1
  remove(ids, job.id)
  if ids ~= queue.home then
    remove(index_of(queue).arrivals, job.id)
  end
  if line and is_served then
    line.turn = next_count("turn")
  end
end

-- Where a policy stands in a queue. A worker keeps that, or the record of a gate or lane.
local function copy_turn(from, to)
  to.starts, to.last, to.cursor, to.edge = from.starts, from.last, from.cursor, from.edge
  return to
end

-- Drop an id whose job is not in this queue: Redis can replay part of a torn append-only file.
-- The id is in the home line, or in one that has just been read.
local function drop_stray(id, queue)
  remove(queue.home, id)
  if queue.record.spread then
    remove(index_of(queue).arrivals, id)
    for value, level in pairs(index_of(queue).levels) do
      for tenant in pairs(level.lines) do
        remove(touch_line(queue, value, tenant).ids, id)
      end
    end
  end
end

-- A line that has had its turn goes to the back of its ring. So does a new one, after those.
local function file_line(line)
  local level, size = line.level, call("ZCARD", line.ids.key)
  local counted = level.queue.kind == "lane" -- For the census
  if counted and size > 0 then
    add(sorted["sizes:" .. level.name], format("%d", size), line.tenant)
  elseif counted then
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
  local index = index_of(level.queue)
  local levels = prefix .. "levels:" .. index.name
  if newcomers[1] or call("EXISTS", ring) == 1 then
    write("ZADD", levels, level.text, level.text)
  else
    write("ZREM", levels, level.text)
  end
  level.newcomers, index.values = nil, false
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
  for queue in pairs(spread_queues) do
    if queue.record.length == 0 then
      queue.record.spread, spread_queues[queue] = nil, nil
    end
  end
end

-- Those of a spread queue, from the highest down, as of the latest flush.
local function levels_of(queue)
  local index = index_of(queue)
  if not index.values then
    index.values = call("ZREVRANGE", prefix .. "levels:" .. index.name, "0", "-1")
    for i, text in ipairs(index.values) do
      index.values[i] = tonumber(text)
    end
  end
  return index.values
end

local function arrived_sooner(a, b)
  return arrival_of(a) < arrival_of(b)
end

-- The first jobs to have arrived within these bounds, as of the latest flush.
local function oldest_in(queue, count, from, to)
  local found = {}
  for _, set in ipairs({ queue.home, queue.record.spread and index_of(queue).arrivals or nil }) do
    local ids = call("ZRANGEBYSCORE", set.key, from or "-inf", to or "+inf", "LIMIT", "0", count)
    load_jobs(ids)
    for _, id in ipairs(ids) do
      if jobs[id] then
        append(found, jobs[id])
      else
        drop_stray(id, queue)
      end
    end
  end
  if queue.record.spread then
    table.sort(found, arrived_sooner)
    for i = #found, count + 1, -1 do
      found[i] = nil
    end
  end
  return found
end
