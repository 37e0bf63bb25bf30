---@meta
-- Types for batch scripts: add this file's folder to the Lua language server's `workspace.library`.
-- `batchcode help scripts` has the rules.

---@class batchcode.TabOptions
---@field name string The session's name, with `-` for each `/`.
---@field prompt? string
---@field prompts? string[] Prompts and commands that run in order. Not together with `prompt`.
---@field workdir? string Only for a new session.
---@field model? string A profile's name, `provider/modelId` or a model's ID.
---@field thinking? "off"|"minimal"|"low"|"medium"|"high"|"xhigh"|"max"
---@field context_limit? integer|string Tokens, such as 32000 or "32k", or "reset".
---@field system_prompt? string Replaces the identity text. It needs a new session, or the mode "delete".
---@field mode? "append"|"clear"|"delete" What happens to a session that exists; the default is "append".

---@class batchcode.Tab
---@field name string
---@field session_id string
---@field workdir? string
---@field model string

---@class batchcode.Model
---@field id string What `model` takes to choose this very profile.
---@field provider string
---@field model_id string
---@field display_name string The profile's name.
---@field context_window integer 0 if the profile does not say.
---@field reasoning boolean

batchcode = {}

---Makes or reuses the session `name`, and queues its input. Nothing runs until the script ends.
---@param options batchcode.TabOptions
function batchcode.open_tab(options) end

---The words after `--`.
---@return string[]
function batchcode.args() end

---`--workdir`, or else the folder that batchcode was started in.
---@return string
function batchcode.current_workdir() end

---The folder of the file that calls it.
---@return string
function batchcode.script_dir() end

---Whether that session existed when the batch began.
---@param name string
---@return boolean
function batchcode.tab_exists(name) end

---@return batchcode.Tab[]
function batchcode.list_tabs() end

---One entry for each model profile, disabled ones too.
---@return batchcode.Model[]
function batchcode.list_models() end

---A model's ID as `provider/modelId`. It is an error if no enabled profile has it.
---@param query string
---@return string
function batchcode.resolve_model(query) end

---Fills in each `{name}`; `{{` and `}}` are literal braces.
---@param template string
---@param variables? table<string, any>
---@return string
function batchcode.render(template, variables) end

mixcode = batchcode
render = batchcode.render
