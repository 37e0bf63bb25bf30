-- Reviews each folder in a session of its own: batchcode script review.lua -- FOLDER...
local FIND = "Read the code of {folder} and list its likely bugs, each with its file and line."
local RANK = "Check each against the code again. Keep the three worst that hold up."

assert(#batchcode.args() > 0, "Name the folders after --.")
for _, folder in ipairs(batchcode.args()) do
  batchcode.open_tab({
    name = "review-" .. folder,
    mode = "clear",
    workdir = folder,
    prompts = { render(FIND, { folder = folder }), RANK },
  })
end
