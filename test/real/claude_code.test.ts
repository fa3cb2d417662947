// The real Claude Code. Its fallbacks hide a broken stream, so these tests count its requests.
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { cachedShare, prose, startStrict, turnsIn, wordsIn } from "../context/strict_model.ts";
import { searching, withSearch } from "../messages/support.ts";
import { startGateway, startWithModel } from "../support/gateway.ts";
import { opened, solid } from "../support/images.ts";
import { latch } from "../support/loopback.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { checkMessageStream, messageEventsOf } from "../support/messages.ts";
import { chunk, imagesIn, raw, refusal, resultsIn, toolNamesIn } from "../support/model.ts";
import { claudeCodeAt } from "./support/claude_code.ts";
import { startLlama } from "./support/llama.ts";
import { TEXT_PAGES, textPdf } from "./support/pdfs.ts";

const using = (name, args) => ({ calls: [{ name, arguments: args, id: "call_0" }] });
const succeeded = (result) => ({ is_error: false, result });

test(
  "it runs a command, reads an image and a PDF, and keeps an attached tool's result",
  async () => {
    const reading = (name) => using("Read", { file_path: join(claude.cwd, name) });
    const turns = [
      () => ({ reasoning: "First a command.", ...using("Bash", { command: "echo heron" }) }),
      () => reading("photo.jpg"),
      () => ({ text: "Now the report.", ...reading("report.pdf") }),
      () => ({ reasoning: "Now the tide.", ...calling("tide") }),
      () => ({
        calls: [...calling("tide").calls, ...using("Bash", { command: "echo ibis" }).calls],
      }),
      () => DONE,
      () => ({ text: "You are welcome." }),
    ];
    const { gateway, model, mcp } = await startWithTools((_, position) => turns[position](), {
      tide: () => "Low at six.",
    });
    const photo = await solid(6000, 4000).jpeg().toBuffer();
    const claude = await claudeCodeAt(gateway, {
      files: { "photo.jpg": photo, "report.pdf": await textPdf() },
    });

    expect(await claude.run("Look around.")).toMatchObject(succeeded("Done."));
    expect(await claude.run("Thanks.", "--continue")).toMatchObject(succeeded("You are welcome."));
    expect(claude.exchanges.map(({ body, status }) => [body.stream, status]))
      .toEqual(Array(6).fill([true, 200]));

    const last = model.requests.at(-1);
    expect(resultsIn(last)).toEqual(expect.arrayContaining(["heron", "ibis", "Low at six."]));
    expect(mcp.calls).toHaveLength(2);
    expect(wordsIn(last)).toContain(TEXT_PAGES[1][0]);
    const { width, height } = await opened({ base64: imagesIn(last)[0].split(",")[1] }).metadata();
    expect(width / height).toBeCloseTo(1.5, 1);
    expect(last.messages[2].reasoning_content).toBe("First a command.");
    expect(wordsIn(last)).not.toContain("x-anthropic-billing-header");
    expect(cachedShare(model.requests)).toBe(1);
  },
  120_000,
);

describe("a long run goes on in a 32k window", () => {
  const STEPS = 16;

  async function readEveryPage(config) {
    let step = 0;
    const answer = (body) => {
      // Claude Code's own request for a summary names this tag.
      const last = turnsIn(body).at(-1);
      if (step > 0 && last.role === "user" && /<summary>/.test(last.text)) {
        return { text: "So far, so good." };
      }
      return step < STEPS ? using("Read", { file_path: join(claude.cwd, `${step++}.txt`) }) : DONE;
    };
    const strict = await startStrict(answer, { window: 32_768, known: "published", ...config });
    const files = Object.fromEntries(
      Array.from({ length: STEPS }, (_, n) => [`${n}.txt`, `Page ${n}. ${prose(2000, n)}`]),
    );
    const claude = await claudeCodeAt(strict.gateway, { files });
    expect(await claude.run("Read every page.")).toMatchObject(succeeded("Done."));
    expect(claude.exchanges[0].body.max_tokens).toBe(32_000);
    expect(strict.flaws).toEqual([]);
    expect(wordsIn(strict.answered.at(-1))).toContain(`Page ${STEPS - 1}.`);
    return { ...strict, statuses: claude.exchanges.map(({ status }) => status) };
  }

  test("with Sluice's summaries, each of which is made once", async () => {
    const { statuses, summaries, answered } = await readEveryPage();
    expect(statuses).toEqual(Array(STEPS + 1).fill(200));
    expect(summaries.length).toBeGreaterThan(0);
    expect(summaries.length).toBeLessThanOrEqual(3);
    expect(cachedShare(answered)).toBeGreaterThanOrEqual(1 - summaries.length / STEPS);
    expect(wordsIn(answered.at(-1))).toContain("Read every page.");
  }, 120_000);

  test("with Claude Code's own, when Sluice refuses a prompt", async () => {
    const { statuses, answered } = await readEveryPage({ context: { summarize: false } });
    expect(statuses).toContain(400);
    expect(wordsIn(answered.at(-1))).toContain("So far, so good.");
  }, 120_000);
});

describe("an attached tool runs once", () => {
  /** A model that pays whenever it sees no receipt, and first fails in the given way. */
  async function payAndFail(failure) {
    const script = (body) => {
      if (!resultsIn(body).includes("Paid.")) return calling("pay");
      return claude.exchanges.length === 1 ? failure : DONE;
    };
    const { gateway, mcp } = await startWithTools(script, { pay: () => "Paid." });
    const claude = await claudeCodeAt(gateway);
    return { claude, counts: () => [mcp.calls.length, claude.exchanges.length] };
  }

  test.each([
    ["fails", refusal(500, "Crashed.")],
    ["breaks off", raw(chunk({ content: "It is" }))],
  ])("if the model's server then %s", async (_, failure) => {
    const { claude, counts } = await payAndFail(failure);
    expect(await claude.run("Pay.")).toMatchObject(succeeded("Done."));
    expect(counts()).toEqual([1, 2]);
  }, 60_000);

  test("if the model's server then refuses, and the user goes on", async () => {
    const { claude, counts } = await payAndFail(refusal(403, "No."));
    expect(await claude.run("Pay.")).toMatchObject({ is_error: true });
    expect(await claude.run("Go on.", "--continue")).toMatchObject(succeeded("Done."));
    expect(counts()).toEqual([1, 2]);
  }, 60_000);

  const paying = { reasoning: "Hm.", text: "Paying.", ...calling("pay") };

  test.each([
    ["before any block", [calling("pay")], ""],
    ["after thinking", [{ ...paying, text: undefined }], "signature_delta"],
    ["after text", [paying], "Paying."],
    ["after an earlier round", [calling("tide"), paying], "Paying."],
    ["after a command", [using("Bash", { command: "echo heron" }), paying], "Paying."],
  ])("if the connection is lost while it runs, %s", async (_, turns, lastSent) => {
    const done = latch();
    const pay = async () => {
      if (claude.exchanges.some(({ wasCut }) => wasCut)) return "Paid again.";
      await expect.poll(() => claude.exchanges.at(-1).text).toContain(lastSent);
      claude.cut();
      return done.opened;
    };
    const script = (body) => turns[resultsIn(body).length] ?? DONE;
    const { gateway, mcp, model } = await startWithTools(script, { pay, tide: () => "Low." });
    const claude = await claudeCodeAt(gateway);
    const result = await claude.run("Pay.");
    done.open("Paid.");
    expect(result).toMatchObject(succeeded("Done."));
    expect(resultsIn(model.requests.at(-1)).slice(turns.length - 1))
      .toEqual([expect.stringContaining("Its outcome is unknown")]);
    expect(mcp.calls).toHaveLength(turns.filter(({ calls }) => calls[0].name !== "Bash").length);
    expect(claude.exchanges.at(-2).wasCut).toBe(true);
  }, 60_000);

  test("if the connection is lost while it runs, in a round with commands", async () => {
    const done = latch();
    const pay = () => {
      if (claude.exchanges.length > 1) return "Paid again.";
      claude.cut();
      return done.opened;
    };
    const commands = ["echo heron", "echo ibis"].map((command) => ({
      name: "Bash",
      arguments: { command },
    }));
    const turn = { text: "Paying.", calls: [...commands, ...calling("pay").calls] };
    const script = (body) => /unknown|Paid/.test(resultsIn(body).join()) ? DONE : turn;
    const { gateway, mcp, model } = await startWithTools(script, { pay });
    const claude = await claudeCodeAt(gateway);
    const result = await claude.run("Pay.");
    done.open("Paid.");
    expect(result).toMatchObject(succeeded("Done."));
    expect(resultsIn(model.requests.at(-1)).sort()).toEqual([
      expect.stringContaining("unknown"),
      "heron",
      "ibis",
    ]);
    expect([mcp.calls.length, claude.exchanges.length]).toEqual([1, 3]);
  }, 60_000);

  test("if Claude Code gives up waiting for it", async () => {
    const done = latch();
    const script = (body) => resultsIn(body).length > 0 ? DONE : calling("pay");
    const { gateway, mcp } = await startWithTools(script, { pay: () => done.opened });
    const claude = await claudeCodeAt(gateway, { env: { API_TIMEOUT_MS: 3000 } });
    const result = await claude.run("Pay.");
    done.open("Paid.");
    expect(result).toMatchObject(succeeded("Done."));
    expect(claude.exchanges.length).toBeGreaterThan(1);
    expect(mcp.calls).toHaveLength(1);
  }, 60_000);
});

test("it gets a blocking answer after a stream that broke off", async () => {
  const script = () => claude.exchanges.length === 1 ? raw(chunk({ content: "It is" })) : DONE;
  const { gateway } = await startWithModel(script);
  const claude = await claudeCodeAt(gateway);
  expect(await claude.run("Hello.")).toMatchObject(succeeded("Done."));
  expect(claude.exchanges.map(({ body }) => body.stream)).toEqual([true, false]);
}, 60_000);

test("it takes the thinking block that fills a silence, which the model never sees", async () => {
  const tide = async () => {
    await expect.poll(() => claude.exchanges[0].text, { timeout: 30_000 }).toContain(
      "thinking_delta",
    );
    return "Low.";
  };
  const script = [{ text: "Looking.", ...calling("tide") }, DONE, DONE];
  const { gateway, model } = await startWithTools(script, { tide });
  const claude = await claudeCodeAt(gateway);
  expect(await claude.run("When is low tide?")).toMatchObject(succeeded("Done."));
  expect(await claude.run("Thanks.", "--continue")).toMatchObject(succeeded("Done."));
  expect([claude.exchanges.length, cachedShare(model.requests)]).toEqual([2, 1]);
  expect(resultsIn(model.requests[2])).toEqual(["Low."]);
}, 60_000);

describe("its WebSearch", () => {
  const loadAndSearch = [
    using("ToolSearch", { query: "select:WebSearch" }),
    using("WebSearch", { query: "tide" }),
  ];

  test("is loaded, and then served by the built-in route", async () => {
    const { gateway, model } = await withSearch([...loadAndSearch, searching("tide"), {
      text: "At six.",
    }, DONE]);
    const claude = await claudeCodeAt(gateway);
    expect(await claude.run("When is low tide?")).toMatchObject(succeeded("Done."));
    expect(claude.exchanges).toHaveLength(4);
    const names = model.requests.map(toolNamesIn);
    expect(names.map((list) => list.includes("WebSearch"))).toEqual([
      false,
      true,
      false,
      false,
      true,
    ]);
    expect(names[2]).not.toContain("s__tide");
    expect(resultsIn(model.requests[4])[1]).toMatch(/https:\/\/tides\.example\/oslo.*At six/s);
  }, 60_000);

  test("tells the model why, if there is no route", async () => {
    const { gateway, model } = await startWithModel([...loadAndSearch, DONE]);
    const claude = await claudeCodeAt(gateway);
    expect(await claude.run("When is low tide?")).toMatchObject(succeeded("Done."));
    expect(resultsIn(model.requests[2])[1]).toContain("web search is not set up");
  }, 60_000);
});

test("llama-server takes its requests, and keeps their prefix cached", async () => {
  // The model never ends its turn, so Claude Code asks it to go on until it gives up.
  const gateway = await startGateway({
    upstreams: { llama: { url: await startLlama(16_384, ["--ignore-eos"]) } },
  });
  const env = { CLAUDE_CODE_MAX_OUTPUT_TOKENS: 16 };
  const claude = await claudeCodeAt(gateway, { model: "tiny", env });
  await claude.run("Hello.", "--bare");
  const [first, ...later] = claude.exchanges.map(({ text }) =>
    checkMessageStream(messageEventsOf(text))
  );
  expect(later).toHaveLength(3);
  for (const { stop_reason, usage } of later) {
    expect(stop_reason).toBe("max_tokens");
    expect(usage.cache_read_input_tokens).toBeGreaterThanOrEqual(first.usage.input_tokens);
  }
}, 120_000);
