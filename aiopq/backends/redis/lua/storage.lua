-- The keys, and a write buffer: what a script changes goes out in a few variadic commands.

local PREFIX = string.sub(KEYS[1], 1, -#"format" - 1)
local JOBS, BODIES = PREFIX .. "jobs", PREFIX .. "bodies"
local CHUNK = 4000 -- Lua's unpack fails at 8,000 values.

local call, encode, decode, unpack = redis.call, cjson.encode, cjson.decode, unpack
local pairs, ipairs, min, max, floor = pairs, ipairs, math.min, math.max, math.floor

local clock = call("TIME")
local now = clock[1] * 1000 + floor(clock[2] / 1000)
local wrote = false

local function write(...)
  wrote = true
  return call(...)
end

local function write_all(command, key, values)
  for first = 1, #values, CHUNK do
    write(command, key, unpack(values, first, min(first + CHUNK - 1, #values)))
  end
end

local function read_fields(key, fields)
  if #fields <= CHUNK then
    return #fields > 0 and call("HMGET", key, unpack(fields)) or {}
  end
  local values = {}
  for first = 1, #fields, CHUNK do
    for _, value in
      ipairs(call("HMGET", key, unpack(fields, first, min(first + CHUNK - 1, #fields))))
    do
      values[#values + 1] = value
    end
  end
  return values
end

-- A table that makes each missing entry on first use.
local function lazily(make)
  return setmetatable({}, {
    __index = function(made, name)
      local value = make(name)
      made[name] = value
      return value
    end,
  })
end

local function new_table()
  return {}
end

-- Pending writes to one sorted set or hash. Removals go out first, then additions.
local pending = {}

local function flush(buffer)
  write_all(buffer.remove, buffer.key, buffer.removed)
  write_all(buffer.add, buffer.key, buffer.added)
  buffer.removed, buffer.added, buffer.r, buffer.a = {}, {}, 0, 0
end

local function buffers(add, remove)
  return lazily(function(key)
    local buffer = { key = key, add = add, remove = remove, added = {}, removed = {}, a = 0, r = 0 }
    pending[#pending + 1] = buffer
    return buffer
  end)
end

local sorted, hashed = buffers("ZADD", "ZREM"), buffers("HSET", "HDEL")

local function remove(buffer, name)
  if buffer.a > 0 then
    flush(buffer)
  end
  local r = buffer.r + 1
  buffer.r, buffer.removed[r] = r, name
end

-- Both of these remove when they are given no score or value.
local function zset(buffer, member, score)
  if not score then
    return remove(buffer, member)
  end
  local added, a = buffer.added, buffer.a + 2
  buffer.a, added[a - 1], added[a] = a, score, member
end

local function hset(buffer, field, value)
  if not value then
    return remove(buffer, field)
  end
  local added, a = buffer.added, buffer.a + 2
  buffer.a, added[a - 1], added[a] = a, field, value
end

local function flush_all()
  for _, buffer in ipairs(pending) do
    if buffer.a + buffer.r > 0 then
      flush(buffer)
    end
  end
end

-- Jobs are decoded once, and encoded again at the end if they are in `changed`.
local jobs, changed = {}, {}

local function load_jobs(ids)
  local missing = {}
  for _, id in ipairs(ids) do
    if jobs[id] == nil then
      missing[#missing + 1] = id
    end
  end
  for i, text in ipairs(read_fields(JOBS, missing)) do
    jobs[missing[i]] = text and decode(text)
  end
end

local function ids_in(entries, field)
  local ids = {}
  for i, entry in ipairs(entries) do
    ids[i] = entry[field]
  end
  return ids
end

local function job_of(id)
  if jobs[id] == nil then
    local text = call("HGET", JOBS, id)
    jobs[id] = text and decode(text)
  end
  return jobs[id]
end

-- A record is a small JSON value of some kind. One that has a due time is also in a sorted set.
local records = lazily(function(kind)
  return lazily(function(name)
    local text = call("HGET", PREFIX .. kind, name)
    return text and decode(text)
  end)
end)

local function load_records(kind, names)
  local known = records[kind]
  for i, text in ipairs(read_fields(PREFIX .. kind, names)) do
    if rawget(known, names[i]) == nil then
      known[names[i]] = text and decode(text)
    end
  end
end

local function save_record(kind, name, value)
  records[kind][name] = value
  hset(hashed[PREFIX .. kind], name, value and encode(value))
end

local function set_due(kind, name, due)
  zset(sorted[PREFIX .. kind .. ":due"], name, due)
end

local function due_by(key, time, most)
  return call("ZRANGEBYSCORE", key, "-inf", time, "LIMIT", 0, most)
end

-- A queue is a lane's or a gate's. It has levels, a level has a line for each tenant.
local function queue_key(part, queue, level, tenant)
  return PREFIX
    .. part
    .. ":"
    .. #queue
    .. ":"
    .. queue
    .. (level and ":" .. level or "")
    .. (tenant and ":" .. tenant or "")
end

-- Edges between jobs are two ids in one member, so one job's are a range.
local function edges_of(key, id, most)
  local others = call("ZRANGEBYLEX", key, "(" .. id, "(" .. id .. "~", "LIMIT", 0, most)
  for i, edge in ipairs(others) do
    others[i] = string.sub(edge, #id + 1)
  end
  return others
end
