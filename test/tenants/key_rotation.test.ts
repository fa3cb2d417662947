import { join } from "node:path";
import { expect, test } from "vitest";
import { contentOf, filesOf, upload } from "../support/files.ts";
import { apiKeys, BOB, startGateway } from "../support/gateway.ts";
import { calling, startMcp, thenAnswer } from "../support/mcp.ts";
import { resultsIn, startModel } from "../support/model.ts";
import { scratchFolder } from "../support/process.ts";

const as = (key) => ({ authorization: `Bearer ${key}` });

test("a tenant keeps its responses, files and sealed items when its key is replaced", async () => {
  const model = await startModel(thenAnswer(calling("look")));
  const mcp = await startMcp({ look: () => "a heron" });
  const store = `sqlite:${join(scratchFolder(), "sluice.db")}`;
  const startWith = (ann) =>
    startGateway({
      upstreams: { local: { url: model.url } },
      mcpServers: { s: { url: mcp.url, attach: true } },
      apiKeys: { ann, bob: apiKeys.bob },
      store,
    });

  const before = await startWith("old");
  const stored = await before.create({ input: "Stored" }, as("old"));
  const file = await upload(filesOf(before, { apiKey: "old" }), "notes");
  const stateless = { store: false, include: ["reasoning.encrypted_content"] };
  const { output } = await before.create({ ...stateless, input: "Sealed" }, as("old"));
  // Without the visible items, only a seal that opens can bring the tool's result back.
  const sealed = output.filter(({ encrypted_content }) => encrypted_content);
  await before.stop();

  /** The tool results that the model is sent first for a request. */
  const resultsFor = async (gateway, body, headers) => {
    const first = model.requests.length;
    await gateway.create(body, headers);
    return resultsIn(model.requests[first]);
  };
  const replaying = (content) => ({ ...stateless, input: [...sealed, { role: "user", content }] });
  const expectAllKept = async (gateway, key, input) => {
    expect(await resultsFor(gateway, { previous_response_id: stored.id, input }, as(key)))
      .toEqual(["a heron"]);
    expect(await resultsFor(gateway, replaying(input), as(key))).toEqual(["a heron"]);
    expect(String(await contentOf(filesOf(gateway, { apiKey: key }), file))).toBe("notes");
  };

  const during = await startWith(["new", "old"]);
  await expectAllKept(during, "old", "One");
  await expectAllKept(during, "new", "Two");
  await during.stop();

  const after = await startWith(["new"]);
  await expectAllKept(after, "new", "Three");
  expect((await after.refused({}, as("old"))).status).toBe(401);
  expect(await resultsFor(after, replaying("Four"), BOB)).toEqual([]);
});
