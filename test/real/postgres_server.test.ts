import { expect, test } from "vitest";
import { approvalResponse } from "../history/support.ts";
import { testEveryFormat } from "../store/formats.ts";
import { contentsOf, NO_ROWS, openDatabase, range, userItem } from "../store/support.ts";
import { user } from "../support/codex.ts";
import { itemsOf, mcpTool, startGateway, startWithModel } from "../support/gateway.ts";
import { freePort, latch } from "../support/loopback.ts";
import { calling, DONE, startMcp } from "../support/mcp.ts";
import { chunk, resultsIn, sse, startModel } from "../support/model.ts";
import { usePostgres } from "./support/postgres.ts";

const postgres = usePostgres();

testEveryFormat(postgres.newDatabase);

test("replicas that start together share one schema, one key and each approval", async () => {
  const mcp = await startMcp({ pay: () => "paid" });
  const model = await startModel((_, position) => position === 0 ? calling("pay") : DONE);
  const config = {
    store: await postgres.newDatabase(),
    upstreams: { local: { url: model.url } },
    mcpServers: { s: { url: mcp.url } },
  };
  const replicas = await Promise.all(range(5).map(() => startGateway(config)));
  const request = { tools: [mcpTool("s", { require_approval: "always" })], store: false };
  const [asked] = itemsOf(await replicas[0].create(request), "mcp_approval_request");
  const input = [user("hi"), approvalResponse(asked)];
  const responses = await Promise.all(replicas.map((one) => one.create({ ...request, input })));
  expect(mcp.calls).toHaveLength(1);

  for (const [i, response] of responses.entries()) {
    const seals = itemsOf(response, "reasoning");
    await replicas.at(i - 1).create({ store: false, input: [user("hi"), ...seals] });
  }
  expect(model.requests.slice(1).map(resultsIn)).toEqual(Array(10).fill(["paid"]));
});

test("a stricter default isolation loses no write", async () => {
  const url = await postgres.newDatabase();
  const name = new URL(url).pathname.slice(1);
  await postgres.psql(
    url,
    `ALTER DATABASE ${name} SET default_transaction_isolation = serializable`,
  );
  const databases = await Promise.all(range(4).map(() => openDatabase(url)));
  const stores = await Promise.all(
    databases.map(async (one) => (await one.openStore()).forTenant("a")),
  );
  await stores[0].conversations.create("conv_1", {}, []);
  await Promise.all(
    range(20).map((i) => stores[i % 4].conversations.addItems("conv_1", [userItem(`${i}`)])),
  );
  expect(contentsOf(await stores[0].conversations.history("conv_1"))).toHaveLength(20);
  await stores[1].conversations.remove("conv_1");
  expect(await databases[0].rows()).toEqual(NO_ROWS);
});

test.each(["fast", "immediate"])(
  "a commit that a shutdown (%s) cuts is made again",
  async (mode) => {
    const store = await postgres.newDatabase();
    const { open, opened } = latch();
    const { gateway } = await startWithModel([async (http) => {
      http.write(sse(chunk({ content: "Hello" })));
      await opened;
      http.end(sse(chunk({}, "stop"), "[DONE]"));
    }], { store });
    const http = await gateway.post({ stream: true });

    // The commit waits behind this lock, so the server stops in the middle of it.
    const holding = postgres.psql(store, "LOCK sluice_links; SELECT pg_sleep(60)").catch(() => {});
    const waitsFor = (event) =>
      expect.poll(() => postgres.psql(store, "SELECT wait_event FROM pg_stat_activity")).toContain(
        event,
      );
    await waitsFor("PgSleep");
    open();
    await waitsFor("relation");
    await postgres.stop(mode);
    await Promise.all([holding, postgres.start()]);

    const { response } = await gateway.read(http);
    expect(response.status).toBe("completed");
    expect(await (await fetch(`${gateway.url}/v1/responses/${response.id}`)).json()).toEqual(
      response,
    );
  },
);

test("while the server is down stored requests get a 503, and stateless ones go on", async () => {
  const { gateway } = await startWithModel(() => DONE, { store: await postgres.newDatabase() });
  const { id } = await gateway.create();
  await postgres.stop();
  await gateway.create({ store: false });
  expect(await gateway.refused({ previous_response_id: id }))
    .toMatchObject({ status: 503, code: "store_unavailable" });
  await postgres.start();
  await gateway.create({ previous_response_id: id });
});

test("a server that cannot be used is reported without its password", async () => {
  const cases = [
    [`postgres://sluice@127.0.0.1:${await freePort()}/x`, "ECONNREFUSED"],
    [`${await postgres.newDatabase()}_missing`, "does not exist"],
  ];
  for (const [url, why] of cases) {
    const error = await startGateway({ store: url.replace("@", ":SECRET@") }).catch((e) => e);
    expect(error.message).toMatch(new RegExp(`^store: PostgreSQL cannot be used: .*${why}`));
    expect(error.stack).not.toContain("SECRET");
  }
});
