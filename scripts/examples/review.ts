// Reviews each folder in a session of its own: batchcode script review.ts -- FOLDER...
/// <reference path="../../batchcode/scripting/stubs/batchcode.d.ts" />
const FIND = "Read the code of {folder} and list its likely bugs, each with its file and line.";
const RANK = "Check each against the code again. Keep the three worst that hold up.";

const review: MixCodeBatchScript = (batch) => {
  if (batch.args().length === 0) throw new Error("Name the folders after --.");
  for (const folder of batch.args()) {
    batch.openTab({
      name: `review-${folder}`,
      mode: "clear",
      workdir: folder,
      prompts: [batch.render(FIND, { folder }), RANK],
    });
  }
};

export default review;
