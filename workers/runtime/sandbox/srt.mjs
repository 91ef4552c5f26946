// Runs a command under sandbox-runtime. Its own command line cannot allow every host.
import { spawn } from "node:child_process";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";

const [tool, settings, temporary, folder, ...argv] = process.argv.slice(2);
const { SandboxManager } = await import(pathToFileURL(join(dirname(tool), "index.js")));
const quoted = (word) => `'${word.replaceAll("'", "'\\''")}'`;

process.chdir("/"); // on Linux it would put placeholders into its own folder
if (temporary) process.env.CLAUDE_CODE_TMPDIR = temporary;
const config = JSON.parse(settings);
config.filesystem.allowRead.push({ path: dirname(dirname(tool)), literal: true });
await SandboxManager.initialize(config, async () => true);
const command = await SandboxManager.wrapWithSandbox(`cd ${quoted(folder)} && exec ${argv.map(quoted).join(" ")}`);
spawn(command, { shell: true, stdio: "inherit" }).on("exit", (status) => process.exit(status ?? 1));
