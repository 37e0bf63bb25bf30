// Runs a batch script and forwards its calls to batchcode, which checks them.
// usage: node shim.mjs SCRIPT CALLS_FD REPLIES_FD
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import module from "node:module";
import { fileURLToPath, pathToFileURL } from "node:url";

const [script, calls, replies] = process.argv.slice(2);
const url = pathToFileURL(fs.realpathSync(script)).href;

// The nearest file and line of the script's own code.
function place(error) {
  for (const [, file, line] of String(error?.stack).matchAll(/(file:\/\/\/\S+?|^\/.+?):(\d+)/gm)) {
    if (file === url) return `${script}:${line}`;
    if (file !== import.meta.url) return `${file.startsWith("/") ? file : fileURLToPath(file)}:${line}`;
  }
  return "";
}

function send(...message) {
  const unsupported = (value) =>
    ["function", "symbol", "bigint"].includes(typeof value) || (typeof value === "number" && !isFinite(value));
  const text = JSON.stringify(message, (_, value) => (unsupported(value) ? { unsupported: true } : value));
  fs.writeFileSync(Number(calls), text + "\n");
}

function receive() {
  const blocks = [];
  while (blocks.at(-1)?.at(-1) !== 10) {
    const block = Buffer.alloc(65536);
    blocks.push(block.subarray(0, fs.readSync(Number(replies), block) || process.exit(1)));
  }
  return JSON.parse(Buffer.concat(blocks));
}

const api = {};
for (const name of "open_tab args current_workdir script_dir tab_exists list_tabs list_models resolve_model render run".split(" ")) {
  api[name.replace(/_(.)/, (_, letter) => letter.toUpperCase())] = (first, second) => {
    send(name, place(new Error()), first, second);
    const reply = receive();
    if ("error" in reply) throw new Error(reply.error);
    return reply.value ?? undefined;
  };
}

// The script is an ES module whatever the nearest package.json says.
const hook = `(found, context, next) => next(found, found === ${JSON.stringify(url)}
  ? { ...context, format: "${/ts$/i.test(script) ? "module-typescript" : "module"}" } : context)`;
if (module.registerHooks) module.registerHooks({ load: eval(hook) });
else module.register(`data:text/javascript,${encodeURIComponent(`export const load = ${hook}`)}`);

// Node keeps a syntax error's line to itself, except when it is only asked to check.
function syntaxPlace() {
  const options = { input: fs.readFileSync(script), encoding: "utf8" };
  const line = spawnSync(process.execPath, ["--check", "--input-type=module"], options).stderr.match(/\[stdin\]:(\d+)/);
  return line ? `${script}:${line[1]}` : "";
}

function end(...message) {
  send(...message);
  process.stdout.write("", () => process.exit(0));
}

function fail(error) {
  end("failed", place(error) || (error instanceof SyntaxError ? syntaxPlace() : ""), String(error));
}

process.on("uncaughtException", fail); // from a timer, or a promise that nobody awaits
try {
  const main = (await import(url)).default;
  if (typeof main !== "function") throw new Error("Its default export is missing, or is not a function.");
  await main(api);
  await new Promise(setImmediate); // lets such a promise be reported before the plan counts as whole
  end("done", "");
} catch (error) {
  fail(error);
}
