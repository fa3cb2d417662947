import OpenAI from "openai-7";
import { describe, expect, test } from "vitest";
import { failingOnce, KEY, paying, RETRY, startReplicas } from "../retries/support.ts";
import { sqliteUrl } from "../store/support.ts";
import { chatOf, user } from "../support/chat.ts";
import { calling, DONE } from "../support/mcp.ts";
import { resultsIn } from "../support/model.ts";

describe.each([[false, false], [false, true], [true, false], [true, true]])(
  "with store: %s and stream: %s",
  (store, stream) => {
    test.each([[{}, RETRY], [KEY, KEY]])(
      "a repeat of a whole answer, with %j and %j, runs no tool and keeps the result",
      async (first, again) => {
        const { a, model, runs } = await startReplicas(sqliteUrl(), paying);
        const message = await chatOf(a).answer({ store }, first);
        expect(await chatOf(a).answer({ store, stream }, again)).toEqual(message);
        await chatOf(a).answer({ store, messages: [user("hi"), message, user("Thanks.")] });
        expect([runs("pay"), resultsIn(model.requests.at(-1))]).toEqual([1, ["payment 1"]]);
      },
    );

    test.each([[{}], [KEY]])("a failed answer goes on from its results, with %j", async (key) => {
      const { a, b, runs } = await startReplicas(sqliteUrl(), failingOnce());
      const error = stream
        ? (await chatOf(a).stream({ store }, key)).error
        : await chatOf(a).refused({ store }, key);
      expect(error.message).toContain("after a tool had run");
      expect((await chatOf(b).answer({ store, stream }, key)).content).toBe("Done.");
      expect(runs("pay")).toBe(1);
    });
  },
);

test.each([[{}, RETRY], [KEY, KEY]])(
  "a replica that does not remember the earlier turns knows a repeat, with %j and %j",
  async (first, again) => {
    const script = ({ messages }) => {
      const { role, content } = messages.at(-1);
      return role === "user" ? calling(content) : DONE;
    };
    const { a, b, runs } = await startReplicas(sqliteUrl(), script);
    const messages = [user("look")];
    messages.push(await chatOf(a).answer({ messages }), user("pay"));
    await chatOf(a).answer({ messages }, first);
    expect((await chatOf(b).answer({ messages }, again)).content).toBe("Done.");
    expect(runs("pay")).toBe(1);
  },
);

test("a key gives the same completion, and cannot be used for another request", async () => {
  const { a, b } = await startReplicas(sqliteUrl(), paying);
  expect(await chatOf(a).create({}, KEY)).toEqual(await chatOf(b).create({}, KEY));
  for (const other of [{ messages: [user("ho")] }, { stop: "." }]) {
    expect((await chatOf(a).refused(other, KEY)).code).toBe("idempotency_key_reused");
  }
});

test("the SDK's own retry of a lost answer runs no tool", async () => {
  const { a, runs } = await startReplicas(sqliteUrl(), paying);
  let attempts = 0;
  const losingFirst = async (...args) => {
    const http = await fetch(...args);
    if (++attempts > 1) return http;
    await http.text();
    throw new TypeError("fetch failed");
  };
  const client = new OpenAI({ baseURL: `${a.url}/v1`, apiKey: "k", fetch: losingFirst });
  const { choices } = await client.chat.completions.create({ model: "m", messages: [user("hi")] });
  expect([choices[0].message.content, attempts, runs("pay")]).toEqual(["Done.", 2, 1]);
});
