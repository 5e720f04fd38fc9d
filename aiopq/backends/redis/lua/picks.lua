-- Who is next in a queue.

local function range_of(key, first, size)
  return call("ZRANGE", key, first == 0 and "0" or first, format("%d", first + size - 1))
end

local function is_reserved(start)
  return rules.period > 0 and start % rules.period == 0
end

local function pick_from_home(queue, count, turn)
  local ids, reserved, starts = range_of(queue.home.key, 0, count), {}, turn.starts or 0
  for i = 1, #ids do
    if is_reserved(starts + i) then
      append(reserved, ids[i])
    end
  end
  turn.starts, turn.last = starts + #ids, queue.record.home_level
  return ids, reserved
end

-- The lines of a level that can get one of the next `count` turns.
local function open_ring(level, count)
  local ring = range_of(prefix .. "ring:" .. level.name, 0, count)
  for i = 1, #ring do
    ring[i] = { line = line_in(level, ring[i]), ids = NOTHING, read = 0, index = 0 }
  end
  ring.head, ring.share = 1, math.ceil(count / max(#ring, 1))
  return ring
end

-- A level's next id, with the tenants taking turns.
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
        local oldest = oldest_in(queue, 1)[1]
        id = oldest and not taken[oldest.id] and level_of(oldest) == level and oldest.id
      elseif level ~= turn.last then
        id = take_from(level)
      end
      if id then
        turn.cursor = level
        return id, level
      end
    end
  end
  local size, starts = 0, turn.starts or 0
  while size < count and levels[top] do
    local id, level
    if is_reserved(starts + 1) and levels[top + 1] then
      id, level = reserved_pick()
    end
    if not id then
      id, level = take_from(levels[top]), levels[top]
    end
    if id then
      size, starts = size + 1, starts + 1
      turn.last, taken[id], ids[size] = level, true, id
      if is_reserved(starts) then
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
    return arrived_sooner(a, b)
  end
  return a.priority > b.priority
end

-- The oldest jobs form the frontier, which empties by priority before the next ones move in.
local function pick_by_frontier(queue, count, turn)
  local oldest = oldest_in(queue, count + rules.period)
  local ids, first = {}, 1
  while #ids < count and oldest[first] do
    if arrival_of(oldest[first]) > (turn.edge or 0) then
      turn.edge = arrival_of(oldest[min(first + rules.period - 1, #oldest)])
    end
    local frontier = {}
    while oldest[first] and arrival_of(oldest[first]) <= (turn.edge or 0) do
      frontier[#frontier + 1], first = oldest[first], first + 1
    end
    table.sort(frontier, leaves_frontier_sooner)
    for i = 1, min(#frontier, count - #ids) do
      append(ids, frontier[i].id)
    end
  end
  return ids, NOTHING
end

-- Who is next, which of them have a reserved turn, and where the policy stands after them.
-- Nothing changes until they are served.
function steps.pick(queue, count, before)
  local pick = rules.frontier and pick_by_frontier
    or queue.record.spread and pick_by_level
    or pick_from_home
  local turn = copy_turn(before, {})
  local ids, reserved = pick(queue, count, turn)
  return ids, reserved, turn
end
