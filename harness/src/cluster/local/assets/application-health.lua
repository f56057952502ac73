-- The health of a child Application, which its parent's next sync wave waits for.
-- It is never Degraded: that would fail the parent's sync over a child that may still recover.

local function waiting(message)
  return {status = "Progressing", message = message}
end

-- Argo CD leaves empty values out of what it records, so those equal an absent one.
local function same(a, b)
  if type(a) ~= "table" and type(b) ~= "table" then
    return (a or "") == (b or "")
  end
  a, b = a or {}, b or {}
  if type(a) ~= type(b) then
    return false
  end
  for _, side in ipairs({a, b}) do
    for key in pairs(side) do
      if not same(a[key], b[key]) then
        return false
      end
    end
  end
  return true
end

local status = obj.status or {}
local sync = status.sync or {}
local health = (status.health or {}).status
local compared = sync.comparedTo or {}

-- A root that applies itself would wait for its own sync for ever.
for _, resource in ipairs(status.resources or {}) do
  if resource.kind == "Application" and resource.name == obj.metadata.name and resource.namespace == obj.metadata.namespace then
    return {status = "Healthy"}
  end
end

local field = obj.spec.sources and obj.spec.sources[1] and "sources" or "source"
if not same(obj.spec[field], compared[field]) then
  return waiting("not yet compared with its current spec")
end

local errors = {ComparisonError = true, InvalidSpecError = true, SyncError = true, UnknownError = true, DeletionError = true}
for _, condition in ipairs(status.conditions or {}) do
  if errors[condition.type] then
    return waiting(condition.message)
  end
end

-- A child whose objects already match, or that has none, is Synced without ever having had an operation.
local operation = status.operationState
if obj.operation or (operation and operation.phase ~= "Succeeded") then
  return waiting("its sync has not succeeded yet")
end

local synced, healthy = sync.status == "Synced", health == "Healthy"
local tolerant = operation and (obj.metadata.annotations or {})["shakedown.dev/policy"] == "tolerant"
if (synced and healthy) or (tolerant and ((synced and health == "Degraded") or (sync.status == "OutOfSync" and healthy))) then
  return {status = "Healthy"}
end
return waiting((sync.status or "Unknown") .. " and " .. (health or "Unknown"))
