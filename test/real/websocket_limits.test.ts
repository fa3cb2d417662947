import { expect, test } from "vitest";
import { answerOf, startWithModel } from "../support/gateway.ts";
import { DONE } from "../support/mcp.ts";
import { refusal } from "../support/model.ts";
import { connect } from "../support/socket.ts";

const SILENT = () => undefined;
const withKey = (key) => ({ headers: { authorization: `Bearer ${key}` } });

test("the handshake needs a key, and the key decides the tenant and its limits", async () => {
  const { gateway } = await startWithModel(() => DONE, {
    apiKeys: { ann: "a", bob: "b" },
    tenantLimits: { ann: { responsesPerMinute: 2 } },
  });
  await expect(connect(gateway, withKey("c"))).rejects.toMatchObject({ status: 401 });
  const [ann, bob] = [await connect(gateway, withKey("a")), await connect(gateway, withKey("b"))];
  const { id } = await ann.create();
  expect((await bob.refused({ previous_response_id: id })).code)
    .toBe("previous_response_not_found");
  await ann.create({ generate: false });
  expect(await ann.refused()).toMatchObject({
    status: 429,
    headers: { "retry-after": expect.stringMatching(/^\d+$/) },
  });
});

test("without keys, another site's Origin or Host is refused", async () => {
  const { gateway } = await startWithModel([DONE], { allowOrigins: ["https://app.example"] });
  await expect(connect(gateway, { origin: "https://site.example" }))
    .rejects.toMatchObject({ status: 403, code: "origin_not_allowed" });
  await expect(connect(gateway, { headers: { host: "site.example" } }))
    .rejects.toMatchObject({ status: 403, code: "host_not_allowed" });
  const socket = await connect(gateway, { origin: "https://app.example" });
  expect(answerOf(await socket.create())).toBe("Done.");
});

test("a bad message gets an error that says what is wrong, and the socket stays open", async () => {
  const { gateway } = await startWithModel([refusal(401, "Wrong key."), DONE]);
  const socket = await connect(gateway);
  const create = (fields) => JSON.stringify({ type: "response.create", model: "m", ...fields });
  for (
    const [message, expected, lane] of [
      ["{", { code: "invalid_json" }],
      [Buffer.from("{}"), { code: "invalid_json", message: expect.stringContaining("binary") }],
      ["null", { status: 400 }],
      ["{}", { param: "type" }],
      ["[".repeat(200), { code: "json_too_deep" }],
      [
        create({ type: "response.steer", stream_id: "a" }),
        { code: "unsupported_event", message: expect.stringContaining("response.steer") },
        "a",
      ],
      [create({ stream_id: "" }), { param: "stream_id" }],
      [create({ stream_id: "x".repeat(257) }), { param: "stream_id" }],
      [create({ generate: "no" }), { param: "generate" }],
      [create({ background: true }), { param: "background" }],
      [create({ stream_id: "b" }), { param: "input" }, "b"],
      [create({ input: "hi" }), { message: expect.stringContaining("Wrong key.") }],
    ]
  ) {
    socket.ws.send(message);
    expect(await socket.refusal(lane), String(message)).toMatchObject(expected);
  }
  expect(answerOf(await socket.create())).toBe("Done.");
});

test("a message past limits.requestSize gets an error that names it, and closes the socket", async () => {
  const { gateway } = await startWithModel([], { limits: { requestSize: "1MiB" } });
  const socket = await connect(gateway);
  expect(await socket.refused({ input: "x".repeat(8 * 2 ** 20) })).toMatchObject({
    status: 413,
    message: expect.stringContaining("limits.requestSize"),
  });
  expect(await socket.closed).toBe(1009);
});

test("messages count against limits.inFlight while they arrive, wait and run", async () => {
  const { gateway, model } = await startWithModel((body) => body.user ? DONE : SILENT, {
    limits: { inFlight: "1MiB", requestSize: "1MiB", messageSize: "1KiB" },
  });
  const OVER_BUDGET = { status: 503, message: expect.stringContaining("limits.inFlight") };
  const input = "x".repeat(500_000);
  const [holder, small, large] = await Promise.all([1, 2, 3].map(() => connect(gateway)));
  holder.send({ input });
  holder.send({ input });
  await holder.refused({ type: "probe", stream_id: "b" });
  await expect.poll(() => model.calls.length).toBe(1);
  expect(await small.refused({ input: input.slice(0, 100_000) })).toMatchObject(OVER_BUDGET);

  large.ws.send(input, { fin: false });
  expect(await large.refusal()).toMatchObject(OVER_BUDGET);
  expect(await large.closed).toBe(1013);

  holder.ws.terminate();
  await expect.poll(async () => (await gateway.post({ input: input + input, top_p: 7 })).status)
    .toBe(400);
  expect(await small.refused({ input, top_p: 7 })).toMatchObject({ param: "top_p" });
});

test("a socket takes 32 busy lanes and 128 responses", async () => {
  const { gateway } = await startWithModel(() => SILENT);
  const socket = await connect(gateway);
  for (let i = 0; i < 32; i++) socket.send({ stream_id: `${i}` });
  expect((await socket.refused({ stream_id: "more" })).code).toBe("websocket_stream_limit_reached");
  for (let i = 32; i < 130; i++) socket.send({ stream_id: "0" });
  socket.send({ type: "last", stream_id: "z" });
  await socket.refusal("z");
  expect(socket.frames.filter(({ status }) => status === 429)).toHaveLength(2);
});
