import { mkdirSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import sharp from "sharp";
import { describe, expect, test } from "vitest";
import { encodeAnswer } from "../../src/testing/scripted_upstream.ts";
import { answerOf, itemsOf, mcpTool, startWithModel } from "../support/gateway.ts";
import { noise } from "../support/images.ts";
import { APIS, imagesIn, resultsIn, toolNamesIn } from "../support/model.ts";
import { scratchFolder } from "../support/process.ts";
import { referenceServer, startEverything } from "./support/everything.ts";

const call = (tool, args = {}) => ({ name: `real__${tool}`, arguments: args });

/** Runs one response in which the model takes these turns and then answers. */
async function run(server, turns, { api } = {}) {
  const { gateway, model } = await startWithModel(
    [...turns, { text: "Done" }],
    { api, mcpServers: { real: server } },
  );
  const { response } = await gateway.stream({ tools: [mcpTool("real")] });
  expect(response.error).toBeNull();
  expect(answerOf(response)).toBe("Done");
  return { response, calls: itemsOf(response, "mcp_call"), sent: model.requests.at(-1) };
}

const outputsOf = (calls) => calls.map(({ output, error }) => error ?? output);

const bytesOf = (dataUrl) => Buffer.from(dataUrl.split(",")[1], "base64");

const pixelsOf = (image) => image.flatten({ background: "white" }).raw().toBuffer();

/** What the client gets from the media link in an output. */
async function linkedBytes(output) {
  const http = await fetch(/\]\((http:\/\/127\.0\.0\.1:\d+\/v1\/media\/.+?)\)/.exec(output)[1]);
  expect(http.status).toBe(200);
  return Buffer.from(await http.arrayBuffer());
}

function expectNoBase64Text(sent) {
  const text = imagesIn(sent).reduce((rest, url) => rest.replace(url, ""), JSON.stringify(sent));
  expect(text).not.toMatch(/[A-Za-z0-9+/]{100}/);
}

describe.each(["stdio", "streamableHttp", "sse"])("server-everything on %s", (mode) => {
  test("lists its tools and runs two in one round", async () => {
    const { config } = await startEverything(mode);
    const turn = { calls: [call("echo", { message: "héllo" }), call("get-sum", { a: 40, b: 2 })] };
    const { response, calls, sent } = await run(config, [turn]);

    const { tools } = response.output[0];
    expect(tools.length).toBeGreaterThanOrEqual(12);
    expect(tools.find(({ name }) => name === "get-sum")).toMatchObject({
      description: "Returns the sum of two numbers",
      input_schema: { required: ["a", "b"] },
      annotations: { read_only: true },
    });
    expect(toolNamesIn(sent)).toEqual([
      ...tools.map(({ name }) => `real__${name}`),
      "read_tool_output",
      "read_resource",
    ]);
    expect(outputsOf(calls)).toEqual(["Echo: héllo", "The sum of 40 and 2 is 42."]);
    expect(resultsIn(sent)).toEqual(outputsOf(calls));
  });

  test("tells the client and the model of a mistyped argument", async () => {
    const { config } = await startEverything(mode);
    const { calls, sent } = await run(config, [{ calls: [call("get-sum", { a: "x", b: 2 })] }]);
    expect(calls).toMatchObject([{
      status: "failed",
      error: { type: "mcp_tool_execution_error" },
    }]);
    expect(resultsIn(sent)[0]).toContain(calls[0].error.content[0].text);
  });

  test("an image reaches the model as an image, and the client as a link", async () => {
    const { config } = await startEverything(mode);
    const { calls, sent } = await run(config, [{ calls: [call("get-tiny-image")] }]);

    const images = imagesIn(sent).map(bytesOf);
    expect(images).toHaveLength(1);
    const original = sharp(await linkedBytes(calls[0].output));
    expect(await original.metadata()).toMatchObject({ width: 20, height: 20 });
    // Some models refuse an edge under 32 pixels, so the model's copy is padded.
    const padded = sharp(images[0]);
    expect(await padded.metadata()).toMatchObject({ width: 32, height: 32 });
    const unpadded = padded.extract({ left: 0, top: 0, width: 20, height: 20 });
    expect(await pixelsOf(unpadded)).toEqual(await pixelsOf(original));
    expectNoBase64Text(sent);
  });

  test("resource links become Markdown links, and structured content comes once", async () => {
    const { config } = await startEverything(mode);
    const { calls, sent } = await run(config, [{
      calls: [
        call("get-resource-links", { count: 2 }),
        call("get-structured-content", { location: "Chicago" }),
      ],
    }]);

    const howToOpen = "[To open a linked resource, call read_resource with its URI.]";
    for (
      const [[links, weather], notes] of [[outputsOf(calls), []], [resultsIn(sent), [howToOpen]]]
    ) {
      expect(links.split("\n").slice(1)).toEqual([
        "[Blob Resource 1](demo://resource/dynamic/blob/1)",
        expect.stringMatching(/^Resource 1: \w+ .*resource$/),
        "[Text Resource 2](demo://resource/dynamic/text/2)",
        expect.stringMatching(/^Resource 2: \w+ .*resource$/),
        ...notes,
      ]);
      expect(JSON.parse(weather)).toMatchObject({ temperature: 36, humidity: 82 });
    }
  });

  test("read_resource opens the linked and the embedded resources, and no other", async () => {
    const { config } = await startEverything(mode);
    const uris = ["blob/1", "text/2", "text/7", "text/8"].map((end) =>
      `demo://resource/dynamic/${end}`
    );
    const { calls, sent } = await run(config, [
      {
        calls: [
          call("get-resource-links", { count: 2 }),
          call("get-resource-reference", { resourceId: 7 }),
        ],
      },
      { calls: uris.map((uri) => ({ name: "read_resource", arguments: { uri } })) },
    ]);
    expect(calls[1].output).toContain(`[Resource](${uris[2]})\nResource 7: This is a plaintext`);
    expect(resultsIn(sent).slice(2)).toEqual([
      expect.stringContaining("Resource 1: This is a base64 blob"),
      expect.stringContaining("Resource 2: This is a plaintext"),
      expect.stringContaining("Resource 7: This is a plaintext"),
      expect.stringContaining("is not among the resources"),
    ]);
  });

  test("a message and an image for the user reach only the client", async () => {
    const { config } = await startEverything(mode);
    const { calls, sent } = await run(config, [{
      calls: ["success", "debug"].map((messageType) =>
        call("get-annotated-message", { messageType, includeImage: true })
      ),
    }]);
    expect(resultsIn(sent)).toEqual([
      "[The result is for the user only, who has it.]",
      "Debug: Cache hit ratio 0.95, latency 150ms",
    ]);
    expect(imagesIn(sent)).toEqual([]);
    expect(calls[0].output).toContain("Operation completed successfully");
    expect(await sharp(await linkedBytes(calls[0].output)).metadata()).toMatchObject({ width: 20 });
  });

  test("progress keeps a call alive past the timeout that ends a silent one", async () => {
    const { config } = await startEverything(mode);
    const operation = (args) => call("trigger-long-running-operation", args);

    const { calls } = await run({ ...config, timeout: "2s" }, [{
      calls: [operation({ duration: 4, steps: 20 }), operation({ duration: 40, steps: 1 })],
    }]);
    expect(calls).toMatchObject([
      { status: "completed", output: expect.stringContaining("operation completed") },
      { status: "failed", error: { message: expect.stringContaining("no result or progress") } },
    ]);
  });

  test("a restart between two calls goes unnoticed", async () => {
    const { config, restart } = await startEverything(mode);
    // Unlike `echo`, this is neither read-only nor idempotent, so it cannot just be sent twice.
    const toggle = { calls: [call("toggle-subscriber-updates")] };
    const afterRestart = async (reply) => {
      await restart();
      reply.end(encodeAnswer("chat", toggle));
    };
    const { calls } = await run(config, [toggle, afterRestart]);
    // The same process would answer the second call with "Stopped".
    const started = expect.stringMatching(/^Started/);
    expect(outputsOf(calls)).toEqual([started, started]);
  });
});

describe("server-filesystem", () => {
  const serve = () => {
    const folder = realpathSync(scratchFolder());
    const args = [referenceServer("server-filesystem"), folder];
    return { folder, config: { command: process.execPath, args } };
  };

  test("each read in a round sees the write before it", async () => {
    const { folder, config } = serve();
    const path = join(folder, "note.txt");
    const drafts = ["one", "two", "three"];
    const { calls, sent } = await run(config, [{
      calls: drafts.flatMap((content) => [
        call("write_file", { path, content }),
        call("read_text_file", { path }),
      ]),
    }]);

    const expected = drafts.flatMap((draft) => [`Successfully wrote to ${path}`, draft]);
    expect(outputsOf(calls)).toEqual(expected);
    expect(resultsIn(sent)).toEqual(expected);
    expect(readFileSync(path, "utf8")).toBe("three");
  });

  // The server sends the file twice in base64, which makes a message of over 53 MB.
  test.each(APIS)("a 20 MB PNG reaches a %s model fitted, and never as text", async (api) => {
    const { folder, config } = serve();
    const path = join(folder, "noise.png");
    const png = await noise(3200, 2100).png().toBuffer();
    expect(png.length).toBeGreaterThan(20e6);
    writeFileSync(path, png);
    const turn = { calls: [call("read_media_file", { path })] };
    const { calls, sent } = await run(config, [turn], { api });

    const images = imagesIn(sent).map(bytesOf);
    expect(images).toHaveLength(1);
    expect((await sharp(images[0]).metadata()).width).toBeLessThanOrEqual(2000);
    expect(images[0].toString("base64").length).toBeLessThanOrEqual(5 * 2 ** 20);
    expectNoBase64Text(sent);
    expect(calls[0].output.length).toBeLessThan(300);
    expect((await linkedBytes(calls[0].output)).equals(png)).toBe(true);
  });
});

test.each(["stdio", "streamableHttp"])(
  "server-everything's instructions reach the model over %s",
  async (mode) => {
    const { sent } = await run((await startEverything(mode)).config, []);
    const file = join(referenceServer("server-everything"), "../docs/instructions.md");
    const written = readFileSync(file, "utf8").trim().replaceAll("<", "&lt;");
    expect(sent.messages[0]).toEqual({
      role: "system",
      content: expect.stringContaining(
        `<mcp_instructions server="real">\n${written}\n</mcp_instructions>`,
      ),
    });
  },
);

test("an optional server-everything is left out until it can be started", async () => {
  const cwd = join(scratchFolder(), "later");
  const real = { ...(await startEverything("stdio")).config, cwd, attach: true, optional: true };
  const { gateway, model } = await startWithModel(() => ({ text: "Done" }), {
    mcpServers: { real },
  });
  expect((await gateway.create()).output[0].error).toContain("Could not start");
  mkdirSync(cwd);
  await expect.poll(() => gateway.logs.join(), { timeout: 30_000 }).toContain("available again");
  await gateway.create();
  expect(model.requests.map((body) => toolNamesIn(body).includes("real__echo"))).toEqual([
    false,
    true,
  ]);
});
