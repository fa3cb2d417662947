// A tool has run, and the client goes on from an answer that it did not get whole.
import { describe, expect, test } from "vitest";
import { chatOf, user } from "../support/chat.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { chunk, heldTurn, raw, resultsIn } from "../support/model.ts";

const ASK = user("Pay it.");
const PART = { role: "assistant", content: "I have" };

describe.each([false, true])("with store: %s", (store) => {
  async function start(...turns) {
    const script = (_, at) => [calling("pay"), ...turns][at] ?? DONE;
    const { gateway, model } = await startWithTools(script, { pay: () => "Paid." });
    const chat = chatOf(gateway);
    const resultsAfter = async (messages, fields) => {
      await chat.create({ store, messages: [...messages, user("Go on.")], ...fields });
      return resultsIn(model.requests.at(-1));
    };
    return { gateway, chat, resultsAfter };
  }

  test("the result outlasts an answer that the user stops, for that user alone", async () => {
    const { gateway, chat, resultsAfter } = await start(heldTurn("I have paid", " it.").turn);
    const http = await chat.post({ store, stream: true, messages: [ASK] });
    for await (const text of http.body.pipeThrough(new TextDecoderStream())) {
      if (text.includes("I have paid")) break;
    }
    await expect.poll(() => gateway.logs.join()).toContain("POST /v1/chat/completions");

    expect(await resultsAfter([ASK, PART])).toEqual(["Paid."]);
    expect(await resultsAfter([ASK])).toEqual(["Paid."]);
    expect(await resultsAfter([ASK, PART], { user: "bob" })).toEqual([]);
    expect(await resultsAfter([user("Pay."), PART])).toEqual([]);
  });

  test("the result outlasts an answer that breaks off", async () => {
    const { chat, resultsAfter } = await start(raw(chunk({ content: "I have" })));
    expect((await chat.stream({ store, messages: [ASK] })).error).toBeDefined();
    expect(await resultsAfter([ASK, PART])).toEqual(["Paid."]);
  });

  test("the result is given once, whether or not the client keeps an empty answer", async () => {
    const { chat, resultsAfter } = await start(
      raw(chunk({ reasoning_content: "Hm" }, "length"), "[DONE]"),
    );
    const answer = await chat.answer({ store, messages: [ASK] });
    expect(answer.content).toBe("");
    expect(await resultsAfter([ASK])).toEqual(["Paid."]);
    expect(await resultsAfter([ASK, answer])).toEqual(["Paid."]);
  });
});
