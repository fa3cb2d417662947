import { expect, test } from "vitest";
import { DEFAULT_TENANT } from "../../../src/domain/caller.ts";
import { itemsOf, mcpTool, startWithModel } from "../../support/gateway.ts";
import { solid } from "../../support/images.ts";
import {
  calling,
  DONE,
  imageBlock,
  READ_ONLY,
  startWithTools,
  thenAnswer,
} from "../../support/mcp.ts";
import { chunk, sse } from "../../support/model.ts";
import { NO_ROWS, range } from "../support.ts";

/** Makes the write that finishes a response fail. In PostgreSQL the COMMIT itself fails. */
const failOnFinish = (url) =>
  url.startsWith("postgres")
    ? `CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN RAISE ''the disk is full''; END';
      CREATE CONSTRAINT TRIGGER refuse AFTER UPDATE OF tail ON sluice_responses INITIALLY DEFERRED
        FOR EACH ROW WHEN (NEW.body LIKE '%"completed"%') EXECUTE FUNCTION refuse()`
    : `CREATE TRIGGER refuse AFTER UPDATE OF tail ON sluice_responses
        WHEN NEW.body LIKE '%"completed"%' BEGIN SELECT RAISE(ABORT, 'the disk is full'); END`;

export function gatewayContract(open) {
  const retrieve = async ({ url }, id) => (await fetch(`${url}/v1/responses/${id}`)).json();

  test("a client that resends its whole history costs the same on every turn", async () => {
    const { options, rows } = await open();
    const picture = imageBlock(await solid(40, 40).png().toBuffer());
    const { gateway } = await startWithTools(
      (body, position) => position % 2 ? { text: `answer ${position}` } : calling("look"),
      { look: () => ({ content: [picture] }) },
      { options },
    );
    const input = [];
    const totals = [];
    for (const i of range(12)) {
      input.push({ role: "user", content: `question ${i}` });
      const { output } = await gateway.create({ input });
      // Like the Agents SDK, it leaves out each result. Like some other clients, it adds a field.
      input.push(...output.map((item) => ({ ...item, output: undefined, parsed: null })));
      totals.push(await rows());
    }
    const growth = (at) =>
      Object.keys(NO_ROWS).map((table) => totals[at][table] - totals[at - 1][table]);
    expect(growth(11)).toEqual(growth(2));
    expect(totals[11].blobs).toBe(totals[0].blobs);
    expect(totals[0].blobs).toBeGreaterThan(0);
  });

  test("with store false and read-only tools, nothing is kept but approvals", async () => {
    const { options, rows } = await open();
    const { gateway } = await startWithTools(thenAnswer(calling("look")), {
      look: { run: () => "ok", ...READ_ONLY },
    }, {
      options,
    });
    await gateway.create({ store: false });
    await expect.poll(rows).toEqual(NO_ROWS);
    await gateway.create({ store: false, tools: [mcpTool("s", { require_approval: "always" })] });
    await expect.poll(rows).toEqual({ ...NO_ROWS, approvals: 1 });
  });

  test("a commit that fails fails the response", async () => {
    const { options, query, url } = await open();
    const { gateway } = await startWithModel(() => DONE, { options });
    await query(failOnFinish(url));

    const { response } = await gateway.stream();
    expect(response).toMatchObject({ status: "failed", error: { code: "store_unavailable" } });
    expect(response.error.message).toContain("the disk is full");
    expect(await retrieve(gateway, response.id)).toEqual(response);
    expect(await gateway.refused()).toMatchObject({ status: 503, code: "store_unavailable" });
  });

  test("a client that disconnects can retrieve what it was sent", async () => {
    const { options } = await open();
    const { gateway, model } = await startWithModel([
      (http) => http.write(sse(chunk({ content: "So far" }))),
      DONE,
    ], { options });
    let seen = "";
    for await (const bytes of (await gateway.post({ stream: true })).body) {
      seen += Buffer.from(bytes);
      if (seen.includes("So far")) break;
    }
    const [id] = /resp_\w+/.exec(seen);
    await expect.poll(() => retrieve(gateway, id)).toMatchObject({
      status: "cancelled",
      output: [{ status: "incomplete", content: [{ text: "So far" }] }],
    });
    await gateway.create({ previous_response_id: id, input: "go on" });
    expect(model.requests[1].messages.map(({ content }) => content))
      .toEqual(["hi", "So far", "go on"]);
  });

  test("each round's timings, tokens and context size are kept", async () => {
    const { options, forTenant } = await open();
    const { gateway } = await startWithTools(
      [
        { ...calling("look"), usage: { input: 30, output: 4 } },
        { ...DONE, usage: { input: 90, output: 2 } },
      ],
      { look: () => "word ".repeat(50) },
      { options, upstream: { contextWindow: 8000 } },
    );
    const before = Date.now();
    const response = await gateway.create();
    const { rounds } = await forTenant(DEFAULT_TENANT).responses.get(response.id);

    expect(rounds).toMatchObject([
      {
        usage: { input: 30, output: 4 },
        context: { window: 8000 },
        calls: [{ id: itemsOf(response, "mcp_call")[0].id }],
      },
      { usage: { input: 90, output: 2 }, calls: [] },
    ]);
    expect(rounds[1].context.size).toBeGreaterThan(rounds[0].context.size);
    const moments = rounds.flatMap((round) => [
      round.preparingAt,
      round.startedAt,
      round.firstOutputAt,
      round.modelDoneAt,
      ...round.calls.flatMap(({ startedAt, endedAt }) => [startedAt, endedAt]),
      round.endedAt,
    ]);
    const timeline = [before, ...moments, Date.now()];
    expect(timeline).toEqual(timeline.toSorted((a, b) => a - b));
  });
}
