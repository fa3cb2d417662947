import { expect, test } from "vitest";
import { checkStream } from "../../src/testing/mod.ts";
import { eventsOf, itemsOf, mcpTool } from "../support/gateway.ts";
import { latch } from "../support/loopback.ts";
import { startMcp } from "../support/mcp.ts";
import { folderWith, listening, sluice } from "../support/process.ts";
import { launchLlama } from "./support/llama.ts";

const CONVERSATIONS_EACH = 3;

const startReplica = (port = undefined) =>
  launchLlama({ window: 16_384, moreFlags: ["--metrics"], port });

async function kill(llama) {
  process.kill(llama.child.pid, "SIGKILL");
  await llama.exited;
}

/** A count that grows whenever this server runs its model. */
async function workOf({ port }) {
  const metrics = await (await fetch(`http://127.0.0.1:${port}/metrics`)).text();
  return Number(/^llamacpp:n_decode_total (\S+)/m.exec(metrics)[1]);
}

const CITY = {
  type: "object",
  properties: { city: { enum: ["Oslo", "Lima"] } },
  required: ["city"],
  additionalProperties: false,
};

async function startFleet() {
  const llamas = [await startReplica(), await startReplica()];
  const hooks = { beforeResult: () => Promise.resolve() };
  const run = async () => {
    await hooks.beforeResult();
    return "Sunny";
  };
  const mcp = await startMcp({ weather: { inputSchema: CITY, run } });
  const upstreams = { fleet: { url: llamas.map(({ url }) => url) } };
  const cwd = folderWith({ upstreams, allowNet: [mcp.host], port: 0 });
  const gateway = await listening(sluice(["serve"], { cwd }));

  let count = 0;
  /** Takes a turn with one tool call. `runs` is how often the MCP server ran that turn's call. */
  async function takeTurn(conversation, { onText = () => undefined, ...fields } = {}) {
    const turn = `Turn ${count++}`;
    const http = await gateway.post({
      model: "tiny",
      input: turn,
      previous_response_id: conversation.last,
      tools: [mcpTool("sky", { server_url: mcp.url, headers: { "x-turn": turn } })],
      // The model's weights are random. It is llama-server's grammar that makes its call valid.
      tool_choice: { type: "mcp", server_label: "sky", name: "weather" },
      max_tool_calls: 1,
      max_output_tokens: 1500,
      seed: 1,
      stream: true,
      ...fields,
    });
    let body = "";
    for await (const text of http.body.pipeThrough(new TextDecoderStream())) {
      body += text;
      if (/mcp_call.completed[^]*output_text.delta/.test(body)) onText();
    }
    expect(http.status, body).toBe(200);
    const response = checkStream(eventsOf(body));
    if (response.status !== "failed") conversation.last = response.id;
    return {
      ...response,
      runs: () => mcp.calls.filter(({ headers }) => headers["x-turn"] === turn).length,
    };
  }

  /** Takes a turn while nothing else runs, and gives the index of the one server that did it. */
  async function serverOf(conversation) {
    const before = await Promise.all(llamas.map(workOf));
    expectWhole(await takeTurn(conversation));
    const worked = (await Promise.all(llamas.map(workOf))).map((work, i) => work > before[i]);
    expect(worked.filter(Boolean)).toHaveLength(1);
    return worked.indexOf(true);
  }

  // The ports are part of the choice, so only a trial shows where a conversation goes.
  const homes = [[], []];
  while (homes.some(({ length }) => length < CONVERSATIONS_EACH)) {
    expect(count, "one server gets nearly every conversation").toBeLessThan(40);
    const conversation = {};
    homes[await serverOf(conversation)].push(conversation);
  }
  const [onFirst, onSecond] = homes.map((all) => all.slice(0, CONVERSATIONS_EACH));
  return { llamas, gateway, hooks, takeTurn, serverOf, onFirst, onSecond };
}

/** The tool ran once, and the model went on to answer. */
function expectWhole(response) {
  expect(response.error).toBe(null);
  expect(itemsOf(response, "mcp_call")).toMatchObject([{ error: null, output: "Sunny" }]);
  expect(response.output.at(-1).type).toBe("message");
  expect(response.runs()).toBe(1);
}

test("conversations outlast a llama-server that is killed, and return to it", async () => {
  const { llamas, gateway, hooks, takeTurn, serverOf, onFirst, onSecond } = await startFleet();
  const all = [...onFirst, ...onSecond];

  // The first server dies when every conversation's tool has run, and before any next round.
  const [allRan, killed] = [latch(), latch()];
  let ran = 0;
  hooks.beforeResult = () => {
    if (++ran === all.length) allRan.open();
    return killed.opened;
  };
  const interrupted = Promise.all(all.map((conversation) => takeTurn(conversation)));
  await Promise.race([allRan.opened, interrupted]);
  await kill(llamas[0]);
  killed.open();
  (await interrupted).forEach(expectWhole);
  const logs = () => gateway.stdout + gateway.stderr;
  expect(logs()).toContain(`${llamas[0].port}) of upstream 'fleet' is set aside`);

  llamas[0] = await startReplica(llamas[0].port);
  await expect.poll(logs).toContain(`${llamas[0].port}) of upstream 'fleet' gets calls again`);
  for (const conversation of onFirst) expect(await serverOf(conversation)).toBe(0);
  for (const conversation of onSecond) expect(await serverOf(conversation)).toBe(1);

  // The second dies as it writes one answer, while its other conversations wait for its one slot.
  const writing = latch();
  const cut = Promise.all(
    all.map((one) => takeTurn(one, onSecond.includes(one) ? { onText: writing.open } : {})),
  );
  await Promise.race([writing.opened, cut]);
  await kill(llamas[1]);
  const responses = await cut;
  const failed = responses.filter(({ status }) => status === "failed");
  responses.slice(0, onFirst.length).forEach(expectWhole);
  for (const response of failed) {
    // The call that failed had begun its output, so it could not be sent again.
    const { status, content, arguments: args } = response.output.at(-1);
    expect([status, args ?? content[0].text]).toEqual(["incomplete", expect.stringMatching(/[^]/)]);
    expect(response.runs()).toBe(
      itemsOf(response, "mcp_call").filter(({ output }) => output).length,
    );
  }
  responses.filter((response) => !failed.includes(response)).forEach(expectWhole);
  (await Promise.all(all.map((conversation) => takeTurn(conversation)))).forEach(expectWhole);
});
