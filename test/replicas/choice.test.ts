import { describe, expect, test } from "vitest";
import { rank } from "../../src/services/upstream/replicas/choice.ts";
import { chatOf, system, user } from "../support/chat.ts";
import { answerOf, startGateway } from "../support/gateway.ts";
import { calling, startMcp, thenAnswer } from "../support/mcp.ts";
import { messagesClientOf, textOfMessage } from "../support/messages.ts";
import { heldTurn } from "../support/model.ts";
import { fleetOf, startFleet, startReplicas, upTo } from "./support.ts";

const RULES = "Follow the house style. ".repeat(400);
const said = (content) => ({ role: "assistant", content });

/** Each makes a function that takes one turn through a gateway, and gives the answer's text. */
const CLIENTS = {
  "stored responses, with instructions on the first turn only": () => {
    let previous_response_id;
    return async (gateway, input) => {
      const instructions = previous_response_id ? undefined : RULES;
      const response = await gateway.create({ input, instructions, previous_response_id });
      previous_response_id = response.id;
      return answerOf(response);
    };
  },
  "a stored conversation": () => {
    let conversation;
    return async (gateway, input) => {
      const init = { method: "POST", body: "{}" };
      conversation ??= (await (await fetch(`${gateway.url}/v1/conversations`, init)).json()).id;
      return answerOf(await gateway.create({ input, instructions: RULES, conversation }));
    };
  },
  "responses whose items are sent back": () => {
    const input = [];
    return async (gateway, text) => {
      input.push(user(text));
      const response = await gateway.create({ input, instructions: RULES, store: false });
      input.push(...response.output);
      return answerOf(response);
    };
  },
  "responses that begin with a string, and go on with parts": () => {
    const items = [];
    return async (gateway, text) => {
      items.push(user([{ type: "input_text", text }]));
      const input = items.length === 1 ? text : items;
      const answer = answerOf(await gateway.create({ input, instructions: RULES }));
      items.push(said(answer));
      return answer;
    };
  },
  "Chat, after a fixed greeting": () => {
    const messages = [system(RULES), said("How can I help?")];
    return async (gateway, text) => {
      messages.push(user(text));
      messages.push(await chatOf(gateway).answer({ messages }));
      return messages.at(-1).content;
    };
  },
  "Messages": () => {
    const messages = [];
    return async (gateway, text) => {
      messages.push(user(text));
      const message = await messagesClientOf(gateway).create({ messages, system: RULES });
      messages.push(said(message.content));
      return textOfMessage(message);
    };
  },
};

test.each(Object.keys(CLIENTS))("conversations spread, and each stays put: %s", async (name) => {
  const { gateway } = await startFleet(3);
  const used = new Set();
  for (const n of upTo(24)) {
    const take = CLIENTS[name]();
    const first = await take(gateway, `Question ${n}`);
    expect([await take(gateway, "And then?"), await take(gateway, "Why?")]).toEqual([first, first]);
    used.add(first);
  }
  expect(used.size).toBeGreaterThan(1);
});

test("two gateways choose alike, whatever the order of their lists", async () => {
  const replicas = await startReplicas(4);
  const one = await startGateway({ upstreams: fleetOf(replicas) });
  const other = await startGateway({ upstreams: fleetOf(replicas.toReversed()) });
  for (const n of upTo(12)) {
    const take = CLIENTS["Chat, after a fixed greeting"]();
    expect(await take(one, `Question ${n}`)).toBe(await take(other, "And then?"));
  }
});

test("the rounds of a response, and the turns that follow it, go to one replica", async () => {
  const mcp = await startMcp({ look: () => "seen" });
  const { gateway, replicas } = await startFleet(4, {
    script: thenAnswer(calling("look")),
    mcpServers: { s: { url: mcp.url, attach: true } },
  });
  const input = [user("Look.")];
  for (const n of upTo(3)) {
    input.push(...(await gateway.create({ input, store: false })).output, user(`Again, ${n}.`));
  }
  expect(replicas.map(({ requests }) => requests.length).sort()).toEqual([0, 0, 0, 6]);
});

test("a prompt_cache_key names a conversation, whatever its content", async () => {
  const { gateway } = await startFleet(4);
  const replicaOf = async (prompt_cache_key, input) =>
    answerOf(await gateway.create({ prompt_cache_key, input }));
  const byInput = await Promise.all(upTo(4).map((n) => replicaOf("one", `Question ${n}`)));
  expect(new Set(byInput).size).toBe(1);
  const byKey = await Promise.all(upTo(24).map((n) => replicaOf(`key ${n}`, "The same")));
  expect(new Set(byKey).size).toBeGreaterThan(1);
});

describe("conversations that are much alike still spread", () => {
  test.each(Object.entries({
    "by a difference in the middle of a long prompt": (n) => [{ input: `${RULES}${n}${RULES}` }],
    "by their users": (n) => [{ input: "hi", user: `user ${n}` }],
    "by their sessions": (n) => [{ input: "hi" }, { "x-claude-code-session-id": `${n}` }],
    "when they have no user's message yet": () => [{ input: [system(RULES)] }],
  }))("%s", async (_, requestFor) => {
    const { gateway } = await startFleet(3);
    const used = new Set();
    for (const n of upTo(24)) used.add(answerOf(await gateway.create(...requestFor(n))));
    expect(used.size).toBeGreaterThan(1);
  });
});

test("a session stays put when its client compacts the history", async () => {
  const { gateway } = await startFleet(4);
  const used = new Set();
  for (const n of upTo(8)) {
    used.add(
      answerOf(await gateway.create({ input: `Summary ${n}` }, { "x-session-affinity": "a" })),
    );
  }
  expect(used.size).toBe(1);
});

test("an overloaded replica sheds calls, and gets its conversations back afterwards", async () => {
  const held = heldTurn("a", "b");
  const { gateway, replicas } = await startFleet(2);
  const ask = (input) => gateway.create({ prompt_cache_key: "one", input });
  const home = Number(answerOf(await ask("First")));
  replicas[home].fault = held.turn;
  const open = upTo(4).map((n) => ask(`Slow ${n}`));
  await expect.poll(() => replicas[home].requests.length).toBe(5);
  expect(answerOf(await ask("One too many"))).toBe(`${1 - home}`);

  replicas[home].fault = undefined;
  held.release();
  await Promise.all(open);
  expect(answerOf(await ask("Later"))).toBe(`${home}`);
});

describe("rank", () => {
  const fleet = upTo(4).map((n) => ({
    url: `http://gpu-${n}.example/`,
    load: 0,
    isSetAside: false,
  }));
  const keys = upTo(4000).map((n) => n.toString(16).padStart(4, "0"));
  const homesOn = (replicas) => keys.map((key) => rank(replicas, key)[0].url);

  test("gives each replica its share of the keys", () => {
    const homes = homesOn(fleet);
    for (const { url } of fleet) {
      expect(Math.abs(homes.filter((home) => home === url).length - 1000)).toBeLessThan(100);
    }
  });

  test("moves only the keys of a replica that is set aside, and spreads those", () => {
    const [before, after] = [
      homesOn(fleet),
      homesOn(fleet.with(0, { ...fleet[0], isSetAside: true })),
    ];
    const moved = keys.flatMap((_, at) =>
      before[at] === after[at] ? [] : [[before[at], after[at]]]
    );
    expect(new Set(moved.map(([from]) => from))).toEqual(new Set([fleet[0].url]));
    expect(new Set(moved.map(([, to]) => to)).size).toBe(3);
  });

  test("moves no key while all replicas are about as busy", () => {
    const busy = fleet.map((replica, n) => ({ ...replica, load: 40 + 10 * n }));
    expect(homesOn(busy)).toEqual(homesOn(fleet));
  });
});
