-- Reads. The arguments are the name of one, then its request.

local SCAN = 1000
local STATES = "scheduled blocked queued running retrying done dead cancelled"
local reads = {}

local function with_bodies(found, request)
  local rows, ids = {}, {}
  for i, job in ipairs(found) do
    local needs = job.more.pending and edges_of("needs", job.id, NAMED_DEPENDENCIES)
    note(job, "needs", needs and needs[1] and needs)
    rows[i], ids[i] = pack_job(job), job.id
  end
  return { table.concat(ids, " "), rows, request.bodies and read_fields("bodies", ids) or {} }
end

function reads.load(request)
  local found = {}
  for _, id in ipairs(request.ids) do
    found[#found + 1] = job_of(id) or nil
  end
  return with_bodies(found, request)
end

local LEASES = "leases"

local function index_of(field, value)
  return field == "state" and value == "running" and LEASES or field .. ":" .. value
end

-- The leases are not in the order of their ids, but there are never many.
local function add_ids(ids, index, after, most)
  local found = index == LEASES and call("ZRANGE", prefix .. index, 0, -1)
    or call("ZRANGEBYLEX", prefix .. index, "(" .. after, "+", "LIMIT", 0, most)
  for _, id in ipairs(found) do
    if id > after and (index ~= LEASES or job_of(id).state == "running") then
      ids[#ids + 1] = id
    end
  end
end

-- The ids after the cursor in the smallest index that applies or, with no filter, in all states.
local function candidates(request, most)
  local indexes, smallest = {}, math.huge
  for field, value in pairs(request.filters) do
    local index = index_of(field, value)
    local size = call("ZCARD", prefix .. index)
    if size < smallest then
      indexes, smallest = { index }, size
    end
  end
  if not indexes[1] then
    for state in string.gmatch(STATES, "%S+") do
      indexes[#indexes + 1] = index_of("state", state)
    end
  end
  local ids = {}
  for _, index in ipairs(indexes) do
    add_ids(ids, index, request.after, most)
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
      job = job and (job[field] or job.more[field]) == value and job
    end
    found[#found + 1] = job or nil
  end
  return { with_bodies(found, request), #ids == most and ids[most] or "" }
end

local function ready_of_first(key, from)
  local id = call("ZRANGEBYSCORE", key, from or "-inf", "+inf", "LIMIT", 0, 1)[1]
  return id and job_of(id).ready
end

local function survey(lane, name)
  local function key_of(part, ...)
    return prefix .. table.concat({ part, queue_name("lane", name), ... }, ":")
  end
  local arrivals = key_of("arrivals")
  lane.stale = call("ZCOUNT", prefix .. "expiring:" .. name, "-inf", now)
  lane.oldest_ready = min(ready_of_first(arrivals) or now, ready_of_first(arrivals, 0) or now)
  for _, level in ipairs(call("ZREVRANGE", key_of("levels"), 0, -1)) do
    if not lane.lines then
      local tenant = call("ZRANGE", key_of("ring", level), 0, 0)[1]
      lane.lines, lane.top_ready = {}, ready_of_first(key_of("line", level, tenant))
    end
    local largest =
      call("ZREVRANGE", key_of("sizes", level), 0, LARGEST_GROUPS - 1, "WITHSCORES")
    for i = 1, #largest, 2 do
      local ready = ready_of_first(key_of("line", level, largest[i]))
      lane.lines[#lane.lines + 1] =
        { floor((level + 1) / 2), largest[i], tonumber(largest[i + 1]), ready }
    end
  end
end

function reads.census(request)
  local census =
    { now = now, lanes = {}, clients = {}, dead = call("ZCARD", prefix .. "state:dead") }
  for _, name in ipairs(call("HKEYS", prefix .. "lanes")) do
    census.lanes[name] = { record = records.lanes[name] }
    if request.detailed then
      survey(census.lanes[name], name)
    end
  end
  for _, client in ipairs(request.detailed and call("HKEYS", prefix .. "clients") or {}) do
    census.clients[client] = records.clients[client]
  end
  return encode(census)
end

function reads.schedules(request)
  local key, texts = prefix .. "schedules", {}
  for _, packed in ipairs(request.name and call("HMGET", key, request.name) or call("HVALS", key)) do
    texts[#texts + 1] = packed and cmsgpack.unpack(packed).text or nil
  end
  return texts
end

begin_call(KEYS)
return reads[ARGV[1]](decode(ARGV[2]))
