import { execFileSync } from "node:child_process";
import sharp from "sharp";
import { expect, test } from "vitest";
import { itemsOf, startWithModel } from "../support/gateway.ts";
import { serveOnLoopback } from "../support/loopback.ts";
import { calling, DONE } from "../support/mcp.ts";
import { imagesIn, resultsIn } from "../support/model.ts";
import { isRunning, scratchFolder } from "../support/process.ts";
import { chromiumPath } from "./support/console.ts";
import { installedFile } from "./support/installed.ts";
import { requireLoopbackOnly } from "./support/network.ts";

const rows = Array.from(
  { length: 400 },
  (_, row) =>
    `<p style="height:35px;margin:0">Row ${row}: <a href="#${row}">a link</a> and some words to read</p>`,
);
const PAGE = `<!doctype html><title>Rows</title><body style="margin:0">${rows.join("")}`;

const sizesIn = (body) =>
  Promise.all(
    imagesIn(body).map(async (url) => {
      const { width, height } = await sharp(
        Buffer.from(url.split(",")[1], "base64"),
      ).metadata();
      return `${width}x${height}`;
    }),
  );

/** The processes that were given this folder, which a browser's are as their temporary one. */
const processesUsing = (folder) =>
  execFileSync("ps", ["-A", "-ww", "-o", "pid=,args="], { encoding: "utf8" })
    .split("\n")
    .filter((line) => line.includes(folder)).map((line) => parseInt(line));

test(
  "a real browser's 4K screenshot, full page and snapshot all fit, and it stops with the gateway",
  async () => {
    requireLoopbackOnly();
    const { url } = await serveOnLoopback((_, response) =>
      response.writeHead(200, { "content-type": "text/html" }).end(PAGE)
    );
    const folder = scratchFolder();
    const chromium = chromiumPath();
    const browser = {
      command: process.execPath,
      args: [
        installedFile("@playwright/mcp", "cli.js"),
        ...[
          "--headless",
          "--isolated",
          "--executable-path",
          chromium,
          "--timeout-action",
          "60000",
        ],
        ...(process.getuid() === 0 ? ["--no-sandbox"] : []),
      ],
      cwd: folder,
      env: { TMPDIR: folder },
      attach: true,
      isolation: "conversation",
    };
    const { gateway, model } = await startWithModel([
      calling(["browser_navigate", { url }], ["browser_resize", {
        width: 3840,
        height: 2160,
      }], [
        "browser_take_screenshot",
        { type: "png", scale: "css" },
      ]),
      calling(["browser_resize", { width: 1280, height: 720 }], [
        "browser_take_screenshot",
        {
          type: "jpeg",
          scale: "css",
          fullPage: true,
        },
      ]),
      calling("browser_snapshot"),
      DONE,
    ], { mcpServers: { s: browser } });

    const calls = itemsOf((await gateway.stream()).response, "mcp_call");
    expect(calls.map(({ error }) => error)).toEqual(Array(6).fill(null));

    expect(await sizesIn(model.requests[1])).toEqual(["2000x1125"]);
    const strips = (await sizesIn(model.requests[2])).slice(1);
    expect(strips).toEqual([
      ...Array(7).fill("1280x2000"),
      expect.stringMatching(/^1280x/),
    ]);
    expect(resultsIn(model.requests[2]).at(-1)).toMatch(/1280×14000.*strips/);

    const snapshot = resultsIn(model.requests[3]).at(-1);
    expect(calls[5].output.length).toBeGreaterThan(40_000);
    expect(Buffer.byteLength(snapshot)).toBeLessThanOrEqual(32 * 1024);
    expect(snapshot).toMatch(/Row 0:[^]*read_tool_output[^]*Row 399:/);

    const pids = processesUsing(folder);
    expect(pids.length).toBeGreaterThan(0);
    await gateway.stop();
    await expect.poll(() => pids.filter(isRunning)).toEqual([]);
  },
  180_000,
);
