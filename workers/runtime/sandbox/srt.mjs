// Runs a command under sandbox-runtime. Its own command line cannot allow every host.
import { spawn } from "node:child_process";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";

const [tool, settings, temporary, folder, ...argv] = process.argv.slice(2);
process.env.TMPDIR = "/tmp"; // for its own sockets, whose paths must be short, and which the command must not replace
const { SandboxManager } = await import(pathToFileURL(join(dirname(tool), "index.js")));
const quoted = (word) => `'${word.replaceAll("'", "'\\''")}'`;

// On Linux it searches the working folder, and puts placeholders there if the command may write it.
process.chdir(process.platform === "linux" ? dirname(tool) : "/");
if (temporary) process.env.CLAUDE_CODE_TMPDIR = temporary;
const config = JSON.parse(settings);
config.filesystem.allowRead.push({ path: dirname(dirname(tool)), literal: true });
await SandboxManager.initialize(config, async () => true);
const command = await SandboxManager.wrapWithSandbox(`cd ${quoted(folder)} && exec ${argv.map(quoted).join(" ")}`);
spawn(command, { shell: true, stdio: "inherit" }).on("exit", async (status) => {
  await SandboxManager.reset();
  process.exit(status ?? 1);
});
