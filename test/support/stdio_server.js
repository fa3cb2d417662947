import { spawn } from "node:child_process";
import { once } from "node:events";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { mcpServerOf } from "./mcp_tools.js";

const IGNORE_SIGTERM =
  "process.on('SIGTERM', () => {}); console.log('up'); setTimeout(() => {}, 120000)";

let count = 0;

console.log("A banner that is not JSON");
await mcpServerOf({
  pid: () => String(process.pid),
  count: () => String(++count),
  env: () => JSON.stringify(process.env),
  repeat: ({ text, times }) => text.repeat(times),
  crash: () => {
    console.error(`dying with ${process.env.TOKEN}`);
    process.exit(3);
  },
  freeze: () => process.kill(process.pid, "SIGSTOP"),
  /** Writes `lines` itself, with ID for the request's id, and never answers properly. */
  write: ({ lines }, { requestId }) =>
    new Promise(() => console.log(lines.replaceAll("ID", requestId))),
  hang: (_, { signal }) => once(signal, "abort"),
  /** Starts two children that ignore SIGTERM, one in a process group of its own. */
  spawn: async () => {
    const children = [false, true].map((detached) =>
      spawn(process.execPath, ["-e", IGNORE_SIGTERM], {
        detached,
        stdio: ["ignore", "pipe", "ignore"],
      })
    );
    await Promise.all(children.map(({ stdout }) => once(stdout, "data")));
    return JSON.stringify([process.pid, ...children.map(({ pid }) => pid)]);
  },
}).connect(new StdioServerTransport());
