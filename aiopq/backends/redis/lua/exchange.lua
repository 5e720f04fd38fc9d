-- One exchange. ARGV is the batch, then the body of each job to insert.

local BYTES_PER_CLAIM, BYTES_PER_MAIL = 32 * 2 ^ 20, 256 * 1024
local RECEIPT = PREFIX .. "receipt:" .. batch.client
local RECEIPT_LIFE = 3 * rules.lease

local function start(job, token, expiry)
  dequeue(job)
  if job.deadline and job.deadline < now then
    leave_gates(job) -- It only starts in order to die, which needs no permit.
  elseif job.gates and not take_permits(job) then
    move(job, "blocked")
    return false
  end
  move(job, "running")
  job.token, job.started, job.attempt = token, now, (job.attempt or 0) + 1
  zset(sorted[LEASES], job.id, expiry)
  return true
end

local function claim(wish)
  local queue, lane, ids, reserved = "lane:" .. wish.lane, lanes[wish.lane], {}, {}
  if lane.paused or (lane.queued or 0) == 0 then
    return { turn = wish.turn, more = false }
  elseif wish.awaited_only then
    ids = due_by(queues[queue].arrivals, "(0", wish.count)
    load_jobs(ids)
  else -- There is one frontier, which all workers share.
    ids, reserved = pick(queue, wish.count, rules.frontier and lane or wish.turn)
  end
  local picked, started, waited, size = {}, {}, 0, 0
  for i, id in ipairs(ids) do
    picked[i] = jobs[id]
  end
  load_gates(picked)
  local token, expiry = batch.client .. ":" .. batch.number, string.format("%d", now + rules.lease)
  for _, job in ipairs(picked) do
    if size <= BYTES_PER_CLAIM and start(job, token, expiry) then
      waited, size = waited + now - job.ready, size + (job.size or 0)
      started[#started + 1], attached[#attached + 1] = job.id, job.id
    end
  end
  count(wish.lane, "started", #started)
  count(wish.lane, "time_in_queue", waited / 1000)
  local more = lane.queued > 0 and #ids > 0
  return {
    ids = started[1] and started,
    reserved = reserved[1] and reserved,
    turn = wish.turn,
    more = more,
  }
end

local function greet()
  if batch.present then
    summary.forgotten = not records.clients[batch.client] or nil
    save_record("clients", batch.client, { slots = batch.present, alive_until = now + rules.lease })
    set_due("clients", batch.client, now + RECEIPT_LIFE)
  end
end

local function deliver_mail()
  local own, size = lists.mail, 0
  while not summary.more_mail do
    local text = call("LPOP", PREFIX .. "mail:" .. batch.client)
    if not text then
      break
    end
    for _, letter in ipairs(decode(text)) do
      append(own, letter)
    end
    wrote, size = true, size + #text
    summary.more_mail = size > BYTES_PER_MAIL or nil
  end
  for client, letters in pairs(mailboxes) do
    if client == batch.client and not summary.more_mail then -- It must not pass older mail.
      for _, letter in ipairs(letters) do
        append(own, letter)
      end
    else
      write("RPUSH", PREFIX .. "mail:" .. client, encode(letters))
      call("PUBLISH", PREFIX .. "mail:" .. client, "")
    end
  end
  for _, letter in ipairs(own) do
    attached[#attached + 1] = letter.state == "dead" and letter.id or nil
  end
end

local texts = {}

local function save()
  flush_queues()
  save_gates()
  local rows = hashed[JOBS]
  for id, job in pairs(changed) do
    texts[id] = encode(job)
    hset(rows, id, texts[id])
  end
  for name, lane in pairs(changed_lanes) do
    save_record("lanes", name, lane)
  end
  if counters then
    save_record("counters", "all", counters)
  end
  for lane, changes in pairs(tenant_changes) do
    local key = PREFIX .. "tenants:" .. lane
    for tenant, change in pairs(changes) do
      if change ~= 0 and write("HINCRBY", key, tenant, change) == 0 then
        remove(hashed[key], tenant)
      end
    end
  end
  flush_all()
end

local function exchange()
  greet()
  renew(batch.renew or {})
  note_progress(batch.progress)
  complete(batch.done)
  settle(batch.settle)
  insert_all(batch.insert)
  obey(batch.commands)
  if batch.upkeep then
    tend(batch.upkeep)
  end
  flush_queues()
  review_gates()
  flush_queues()
  for i, wish in ipairs(batch.claim or {}) do
    lists.granted[i] = claim(wish)
  end
  for i, room in ipairs(batch.rooms or {}) do
    lists.rooms[i] = waiting_in(room[1], room[2] ~= "" and room[2])
  end
  local time = string.format("%d", now)
  for i, id in ipairs(retiring) do
    retiring[i] = id .. time
  end
  write_all("RPUSH", RETIRED, retiring)
  if batch.upkeep then
    prune(batch.upkeep)
  end
  deliver_mail()
  if batch.absent or batch.closing and records.clients[batch.client] then
    forget_client(batch.client)
  end
  save()
  if batch.upkeep then
    plan(batch.upkeep)
  end
  for lane in pairs(fed_lanes) do
    news = news or lanes[lane].queued > 0
  end
  if news or not batch.upkeep and resolving[1] then
    call("PUBLISH", PREFIX .. "work", batch.client)
  end
  for name, list in pairs(lists) do
    summary[name] = list[1] ~= nil and list or nil
  end
  return encode(summary)
end

-- Redis only refuses a script's first write, and only one that takes memory. So a probe finds out
-- whether it is full, and a deletion then lets outcomes and claims through, which free memory.
local function open_for_writes()
  local probe = batch.insert[1] and redis.pcall("SET", RECEIPT, "", "PX", 1)
  if probe and probe.err and not string.find(probe.err, "OOM") then
    error(probe)
  end
  out_of_memory = probe and probe.err ~= nil
  call("DEL", RECEIPT)
end

local stored_format = tonumber(call("GET", KEYS[1]))
if stored_format and stored_format > 1 then
  return redis.error_reply("FORMAT " .. stored_format)
end

-- The receipt of the last batch makes sending it twice harmless.
local receipt, text = call("GET", RECEIPT), nil
if receipt and tonumber(string.match(receipt, "^%d+") or 0) >= batch.number then
  call("PEXPIRE", RECEIPT, RECEIPT_LIFE) -- A write, so that WAIT has something to wait for.
  local ids
  ids, text = string.match(receipt, "^%d+\n([^\n]*)\n(.*)")
  for id in string.gmatch(ids, "%S+") do
    append(attached, id)
  end
else
  open_for_writes()
  text = exchange()
  if wrote and not stored_format then
    call("SET", KEYS[1], 1)
  end
  if wrote and not batch.closing then
    call(
      "SET",
      RECEIPT,
      batch.number .. "\n" .. table.concat(attached, " ") .. "\n" .. text,
      "PX",
      RECEIPT_LIFE
    )
  end
end
local rows = {}
for i, id in ipairs(attached) do
  rows[i] = texts[id] or call("HGET", JOBS, id) or "null"
end
return { now, text, "[" .. table.concat(rows, ",") .. "]", read_fields(BODIES, attached) }
