import { Duration } from "effect";
import { expect, test } from "vitest";
import { chatOf, user } from "../../support/chat.ts";
import { noise } from "../../support/images.ts";
import { calling, DONE, imageBlock, startWithTools } from "../../support/mcp.ts";
import { imagesIn, resultsIn } from "../../support/model.ts";
import { HOUR, NO_ROWS, storeTurn, travel } from "../support.ts";

const answer = (fingerprint, id) => new Map([["key", { fingerprint, items: [{ id }] }]]);

export function answerContract(open) {
  test("the newest answer is kept, until one with another fingerprint comes", async () => {
    const { store, forTenant } = await open();
    await storeTurn(store, "r");
    await store.answers.put(answer("a", 1), "r");
    await store.answers.put(answer("a", 2), "r");
    expect(await store.answers.find(["key", "other"])).toEqual(answer("a", 2));
    expect(await forTenant("bob").answers.find(["key"])).toEqual(new Map());
    for (const fingerprint of ["b", "b", "a"]) {
      await store.answers.put(answer(fingerprint, 3), "r");
      expect((await store.answers.find(["key"])).get("key")).toEqual({
        fingerprint: "",
        items: [],
      });
    }
  });

  test("an answer does not outlast its response", async () => {
    const { store, rows } = await open();
    await storeTurn(store, "r");
    await store.answers.put(answer("a", 1), "r");
    await store.responses.remove("r");
    await store.answers.put(answer("a", 1), "r");
    expect(await rows()).toEqual(NO_ROWS);
  });

  test("a stored chat completion's results outlast a restart, but not the retention", async () => {
    const { options, rows, openStore } = await open();
    const picture = imageBlock(await noise(20, 20).png().toBuffer());
    const look = () => ({ content: [{ type: "text", text: "A heron" }, picture] });
    const start = (script) => startWithTools(script, { look }, { options });
    const first = await start([calling("look"), DONE]);
    const messages = [user("hi"), await chatOf(first.gateway).answer({ store: true }), user("So?")];
    await first.gateway.stop();

    const { gateway, model } = await start(() => DONE);
    await chatOf(gateway).answer({ store: true, messages });
    const before = first.model.requests[1].messages;
    expect(model.requests[0].messages.slice(0, before.length)).toEqual(before);
    expect(imagesIn(model.requests[0])).toHaveLength(1);

    travel(2 * HOUR);
    await openStore({ retention: Duration.hours(1) });
    await expect.poll(rows).toEqual(NO_ROWS);
    await chatOf(gateway).answer({ store: true, messages });
    expect(resultsIn(model.requests[1])).toEqual([]);
  });
}
