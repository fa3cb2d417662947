import { describe, expect, test } from "vitest";
import { functionTool, mcpTool, startWithModel } from "../support/gateway.ts";
import { calling, DONE, startMcp, startWithTools } from "../support/mcp.ts";
import { heldTurn, refusal, resultsIn, toolNamesIn } from "../support/model.ts";
import { button, lastTurn, link, say, SCREENS, shows, useBrowser } from "./support/console.ts";
import {
  asking,
  box,
  breakingOff,
  chat,
  focusRests,
  inSettings,
  isInSight,
  textsIn,
  transcript,
  turns,
} from "./support/playground.ts";

const open = useBrowser();

const addressOf = ({ url }, { id }) => `${url}/#/playground/${id}`;

describe.each(SCREENS)("on a %s", (_, screen) => {
  test("another client's response is continued with its settings, and its call approved", async () => {
    const { gateway, model, mcp } = await startWithTools(
      [{ text: "It is 5 euros." }, calling(["pay", { sum: 5 }]), DONE, DONE],
      { pay: () => "Paid.", erase: () => "" },
      { server: { attach: false }, models: [{ id: "m" }, { id: "large" }] },
    );
    const { id } = await gateway.create({
      input: [
        { role: "user", content: "Hello" },
        { type: "reasoning", summary: [{ type: "summary_text", text: "A greeting." }] },
        { role: "assistant", content: "Good day." },
        { role: "user", content: "What do I owe?" },
      ],
    });
    const pending = await gateway.create({
      model: "large",
      instructions: "Be brief.",
      previous_response_id: id,
      input: "Pay it",
      tools: [mcpTool("s", { require_approval: "always", allowed_tools: ["pay"] })],
    });
    const page = await open(addressOf(gateway, pending), screen);
    await shows(
      transcript(page),
      /Hello[^]*Good day\.\s+What do I owe\?\s+It is 5 euros\.\s+Pay it/,
    );
    await button(page, "Approve").click();
    await shows(lastTurn(page), /Paid\.[^]*Done\.\s+Completed/);
    expect(mcp.calls).toHaveLength(1);

    await page.reload();
    await chat(page, "Thanks");
    await shows(transcript(page), /^Hello/);
    expect(await turns(page).count()).toBe(3);
    expect(model.requests[3].model).toBe("large");
    expect(toolNamesIn(model.requests[3]).filter((name) => name.startsWith("s__"))).toEqual([
      "s__pay",
    ]);
    expect(textsIn(model.requests[3]).join("|"))
      .toBe("Be brief.|Hello|Good day.|What do I owe?|It is 5 euros.|Pay it|Paid.|Done.|Thanks");
  });

  test("opening a response keeps the conversation that was there, and still asks", async () => {
    const { gateway, model } = await startWithTools(() => DONE, { pay: () => "" });
    const other = await gateway.create({ input: "Theirs", tools: [mcpTool("s")] });
    const page = await open(gateway.url, screen);
    await inSettings(page, () => asking(page).check());
    await chat(page, "Mine");
    await box(page).fill("A draft");
    await page.goto(addressOf(gateway, { id: "resp_unknown" }));
    await isInSight(page.getByRole("alert").filter({ hasText: "cannot be continued" }));
    await shows(transcript(page), /^Mine/);

    await page.goto(addressOf(gateway, other));
    await shows(transcript(page), /^Theirs/);
    expect(await asking(page).isChecked()).toBe(true);
    expect(await box(page).inputValue()).toBe("A draft");
    await button(page, "Undo").click();
    await focusRests(page, screen);
    await chat(page, "More");
    expect(textsIn(model.requests.at(-1))).toEqual(["Mine", "Done.", "More"]);
    await inSettings(page, () => button(page, "Theirs").click());
    await shows(transcript(page), /^Theirs/);
  });

  test("a response that waits for its client's function can be continued", async () => {
    const extra = await startMcp({ find: () => "" });
    const { gateway, model } = await startWithModel(
      [{ calls: [{ name: "get_time", arguments: {} }] }, DONE],
      { allowNet: [extra.host] },
    );
    const waiting = await gateway.create({
      input: "What time is it?",
      tools: [
        functionTool("get_time"),
        mcpTool("open", { server_url: extra.url }),
        mcpTool("query", { server_url: `${extra.url}?token=hunter2` }),
        mcpTool("header", { server_url: extra.url, authorization: "hunter2" }),
      ],
    });
    const page = await open(addressOf(gateway, waiting), screen);
    await shows(lastTurn(page), /cannot run get_time\. Send a message/);
    await shows(
      page.locator(".notices"),
      /URL of query[^]*gave header[^]*leaves them out: get_time/,
    );
    await chat(page, "It is noon");
    expect(resultsIn(model.requests[1]).join()).toMatch(/no result/i);
    expect(toolNamesIn(model.requests[1]).filter((name) => name.includes("__")))
      .toEqual(["open__find"]);
  });

  test("a failed response can be tried again or edited", async () => {
    const { gateway, model } = await startWithModel([
      DONE,
      breakingOff("So"),
      breakingOff("Se"),
      DONE,
    ]);
    const { id } = await gateway.create({ input: "One" });
    const { response } = await gateway.stream({ input: "Two", previous_response_id: id });
    const page = await open(addressOf(gateway, response), screen);
    await button(page, "Try again").click();
    await shows(lastTurn(page), /Two\s+Se[^]*Failed/);
    await button(page, "Edit").click();
    await chat(page, "Three");
    await shows(transcript(page), /^One\s+Done\.\s+Three/);
    expect(model.requests.slice(2).map(textsIn))
      .toEqual([["One", "Done.", "Two"], ["One", "Done.", "Three"]]);
  });

  test("Start over can be undone, also after a reload and a new message", async () => {
    const { gateway, model } = await startWithModel(() => DONE);
    const page = await open(gateway.url, screen);
    await chat(page, "Old");
    await button(page, "Start over").click();
    await focusRests(page, screen);
    expect(await turns(page).count()).toBe(0);
    await page.reload();
    await button(page, "Undo").click();
    await shows(transcript(page), /^Old\s+Done/);

    await button(page, "Start over").click();
    await chat(page, "New");
    await inSettings(page, () => button(page, "Old").click());
    await chat(page, "Again");
    expect(model.requests.slice(1).map(textsIn)).toEqual([["New"], ["Old", "Done.", "Again"]]);
  });

  test("the conversation goes on when its last turn is deleted, here or elsewhere", async () => {
    const { gateway, model } = await startWithModel(() => DONE);
    const page = await open(gateway.url, screen);
    await chat(page, "One");
    await chat(page, "Two");
    await link(lastTurn(page), "Inspect").click();
    page.once("dialog", (dialog) => dialog.accept());
    await button(page, "Delete").click();
    await page.waitForURL(/#\/responses(\?|$)/);
    await link(page, "Playground").click();
    await shows(
      lastTurn(page),
      /Two\s+Sluice no longer stores this response\. The conversation goes/,
    );

    await chat(page, "Three");
    const [id] = /resp_\w+/.exec(await link(lastTurn(page), "Inspect").getAttribute("href"));
    await fetch(`${gateway.url}/v1/responses/${id}`, { method: "DELETE" });
    await chat(page, "Four");
    await shows(turns(page).nth(2), /Three\s+Sluice no longer stores/);
    expect(model.requests.slice(2).map(textsIn))
      .toEqual([["One", "Done.", "Three"], ["One", "Done.", "Four"]]);
  });
});

test("a message to a response that is still running waits for it", async () => {
  const { turn, release } = heldTurn("Half", " and half.");
  const { gateway, model } = await startWithModel([turn, DONE]);
  const running = await gateway.create({ input: "One", background: true });
  const page = await open(addressOf(gateway, running));
  await shows(lastTurn(page), /One[^]*(Running|Queued)/);
  const refused = page.waitForResponse((reply) => reply.status() === 400);
  await say(page, "Two");
  await refused;
  release();
  await shows(lastTurn(page), /Two\s+Done\.\s+Completed/);
  expect(textsIn(model.requests[1])).toEqual(["One", "Half and half.", "Two"]);
});

test("a long history is shown a page at a time, and a failure in it tried again", async () => {
  const { gateway, model } = await startWithModel([breakingOff("So"), DONE]);
  const input = Array.from({ length: 121 }, (_, i) => ({
    role: i % 2 ? "assistant" : "user",
    content: `Line ${i}`,
  }));
  const { response } = await gateway.stream({ input });
  const page = await open(addressOf(gateway, response));
  await button(page, "Show earlier turns").click();
  await shows(transcript(page), /^Line 0\s[^]*Line 119\s+Line 120\s+So/);
  await button(page, "Try again").click();
  await shows(lastTurn(page), /Done\.\s+Completed/);
  expect(textsIn(model.requests[1]).slice(0, 121)).toEqual(input.map(({ content }) => content));
});

test("a request that its model refused is opened from Responses, and tried again", async () => {
  const { gateway, model } = await startWithModel([refusal(404, "No such model."), DONE]);
  await gateway.refused({ input: "Hello", instructions: "Be brief. ".repeat(1000) });
  const page = await open(`${gateway.url}/#/responses`);
  await page.getByRole("link", { name: /Hello/ }).click();
  await link(page, "Continue in the playground").click();
  await shows(page.locator(".notices"), /Only the start of its instructions/);
  await focusRests(page, {});
  await page.getByLabel("Instructions").fill("Be brief.");
  await button(page, "Try again").click();
  await shows(transcript(page), /^Hello\s+Done\.\s+Completed/);
  expect(textsIn(model.requests[1])).toEqual(["Be brief.", "Hello"]);
});
