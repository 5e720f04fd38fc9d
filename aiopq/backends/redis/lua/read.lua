-- Reads. ARGV is the name of one, then its request.

local NAMED_DEPENDENCIES, LARGEST_LINES, SCAN = 5, 20, 1000
local STATES = "scheduled blocked queued running retrying done dead cancelled"
local reads = {}

local function with_bodies(found, request)
  local texts, ids = {}, {}
  for i, job in ipairs(found) do
    local needs = job.pending and edges_of(PREFIX .. "needs", job.id, NAMED_DEPENDENCIES)
    job.needs = needs and needs[1] and needs or nil
    texts[i], ids[i] = encode(job), job.id
  end
  return "[" .. table.concat(texts, ",") .. "]", request.bodies and read_fields(BODIES, ids) or {}
end

function reads.load(request)
  local found = {}
  for _, id in ipairs(request.ids) do
    found[#found + 1] = job_of(id) or nil
  end
  return { with_bodies(found, request) }
end

local LEASES = PREFIX .. "leases"

local function index_of(field, value)
  return field == "state" and value == "running" and LEASES or PREFIX .. field .. ":" .. value
end

-- The leases are not in the order of their ids, but there are never many.
local function add_ids(ids, key, after, most)
  local found = key == LEASES and call("ZRANGE", key, 0, -1)
    or call("ZRANGEBYLEX", key, "(" .. after, "+", "LIMIT", 0, most)
  for _, id in ipairs(found) do
    if id > after and (key ~= LEASES or job_of(id).state == "running") then
      ids[#ids + 1] = id
    end
  end
end

-- The ids after the cursor in the smallest index that applies or, with no filter, in all states.
local function candidates(request, most)
  local indexes, smallest = {}, math.huge
  for field, value in pairs(request.filters) do
    local key = index_of(field, value)
    local size = call("ZCARD", key)
    if size < smallest then
      indexes, smallest = { key }, size
    end
  end
  if not indexes[1] then
    for state in string.gmatch(STATES, "%S+") do
      indexes[#indexes + 1] = index_of("state", state)
    end
  end
  local ids = {}
  for _, key in ipairs(indexes) do
    add_ids(ids, key, request.after, most)
  end
  table.sort(ids)
  return { unpack(ids, 1, min(most, #ids)) }
end

-- One bounded stretch of a page, and the cursor to go on from, if there may be more.
function reads.page(request)
  local filtered_twice = next(request.filters) and next(request.filters, (next(request.filters)))
  local most = filtered_twice and SCAN or min(request.limit, SCAN)
  local ids, found = candidates(request, most), {}
  load_jobs(ids)
  for _, id in ipairs(ids) do
    local job = #found < request.limit and jobs[id]
    for field, value in pairs(request.filters) do
      job = job and job[field] == value and job
    end
    found[#found + 1] = job or nil
  end
  local texts, bodies = with_bodies(found, request)
  return { texts, bodies, #ids == most and ids[most] or "" }
end

local function ready_of_first(key, from)
  local id = call("ZRANGEBYSCORE", key, from or "-inf", "+inf", "LIMIT", 0, 1)[1]
  return id and job_of(id).ready
end

local function survey(lane, name)
  local queue = "lane:" .. name
  local arrivals = queue_key("arrivals", queue)
  lane.stale = call("ZCOUNT", PREFIX .. "expiring:" .. name, "-inf", now)
  lane.oldest_ready = min(ready_of_first(arrivals) or now, ready_of_first(arrivals, 0) or now)
  for _, level in ipairs(call("ZREVRANGE", queue_key("levels", queue), 0, -1)) do
    if not lane.lines then
      local tenant = call("ZRANGE", queue_key("ring", queue, level), 0, 0)[1]
      lane.lines, lane.top_ready = {}, ready_of_first(queue_key("line", queue, level, tenant))
    end
    local largest =
      call("ZREVRANGE", queue_key("sizes", queue, level), 0, LARGEST_LINES - 1, "WITHSCORES")
    for i = 1, #largest, 2 do
      local ready = ready_of_first(queue_key("line", queue, level, largest[i]))
      lane.lines[#lane.lines + 1] =
        { floor((level + 1) / 2), largest[i], tonumber(largest[i + 1]), ready }
    end
  end
end

function reads.census(request)
  local census =
    { now = now, lanes = {}, clients = {}, dead = call("ZCARD", PREFIX .. "state:dead") }
  for _, name in ipairs(call("HKEYS", PREFIX .. "lanes")) do
    census.lanes[name] = { record = records.lanes[name] }
    if request.detailed then
      survey(census.lanes[name], name)
    end
  end
  for _, client in ipairs(request.detailed and call("HKEYS", PREFIX .. "clients") or {}) do
    census.clients[client] = records.clients[client]
  end
  return encode(census)
end

function reads.schedules(request)
  local key = PREFIX .. "schedules"
  return request.name and call("HMGET", key, request.name) or call("HVALS", key)
end

return reads[ARGV[1]](decode(ARGV[2]))
