-- Runs a batch script and forwards its calls to batchcode, which checks them.
-- usage: lua shim.lua SCRIPT CALLS_FD REPLIES_FD
local script, own = arg[1], debug.getinfo(1, "S").source
local calls = assert(io.open("/dev/fd/" .. arg[2], "w"))
local replies = assert(io.open("/dev/fd/" .. arg[3], "r"))

local function json(value, depth)
  local kind = type(value)
  if kind == "string" then
    return '"' .. value:gsub('[%c"\\]', function(c) return ("\\u%04x"):format(c:byte()) end) .. '"'
  elseif kind == "boolean" or math.type(value) == "integer" then
    return tostring(value)
  elseif kind == "number" and value - value == 0 then
    return ("%.17g"):format(value)
  elseif kind ~= "table" or depth > 8 then
    return kind == "nil" and "null" or '{"unsupported":true}'
  end
  local items, fields = {}, {}
  for position, item in ipairs(value) do items[position] = json(item, depth + 1) end
  for key, item in pairs(value) do fields[#fields + 1] = json(tostring(key), 0) .. ":" .. json(item, depth + 1) end
  return #items == #fields and "[" .. table.concat(items, ",") .. "]" or "{" .. table.concat(fields, ",") .. "}"
end

-- The nearest file and line of the script's own code.
local function caller()
  for level = 2, math.huge do
    local frame = debug.getinfo(level, "Sl")
    if not frame then return script, 0 end
    if frame.source ~= own and frame.source:sub(1, 1) == "@" then return frame.source:sub(2), frame.currentline end
  end
end

local function send(name, place, first, second)
  calls:write("[", json(name, 0), ",", json(place, 0), ",", json(first, 0), ",", json(second, 0), "]\n")
  calls:flush()
end

local function place()
  local file, line = caller()
  return line > 0 and file .. ":" .. line or ""
end

mixcode = {}
for name in ("open_tab args current_workdir tab_exists list_tabs list_models resolve_model render run"):gmatch("%S+") do
  mixcode[name] = function(first, second)
    if first == mixcode then error(("Call it with a dot: mixcode.%s(...)."):format(name), 0) end
    send(name, place(), first, second)
    local reply = load("return " .. replies:read("l"))()
    if reply.error then error("Error: " .. reply.error, 0) end
    return reply.value
  end
end

function mixcode.script_dir()
  local file = caller()
  if file:sub(1, 1) ~= "/" then file = (os.getenv("PWD") or ".") .. "/" .. file:gsub("^%./", "") end
  return file:match("^(.+)/") or "/"
end

batchcode, render, arg = mixcode, mixcode.render, nil
package.path = script:match("^(.*)/") .. "/?.lua;" .. package.path

local where = ""
local chunk, problem = loadfile(script, "t")
if chunk then
  local ok, thrown = xpcall(chunk, function(thrown)
    where = place()
    return tostring(thrown)
  end)
  problem = not ok and thrown
elseif problem:match(":(%d+): ") then
  where = script .. ":" .. problem:match(":(%d+): ")
end
io.stdout:flush()
send(problem and "failed" or "done", where, problem and problem:gsub("^.-%.lua:%d+: ", "") or nil)
