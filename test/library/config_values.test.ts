import { inspect } from "node:util";
import { Duration, Redacted } from "effect";
import { describe, expect, test } from "vitest";
import { decodeConfig } from "../../src/domain/config/decode.ts";

const SECRET = "hunter2-".repeat(4);
const ADDRESS = `http://127.0.0.1:8000/v1?key=${SECRET}`;

/** The settings with their secrets shown, since one `Redacted` looks like any other. */
const revealed = (value) => {
  if (Redacted.isRedacted(value)) return { secret: Redacted.value(value) };
  return typeof value === "object"
    ? Object.fromEntries(Object.entries(value).map(([key, item]) => [key, revealed(item)]))
    : value;
};

const problemWith = (config) => decodeConfig(config).left.message;

const upstream = (keys) => ({ upstreams: { a: { url: ADDRESS, ...keys } } });
const remote = (keys) => ({ mcpServers: { a: { url: ADDRESS, ...keys } } });
const local = (keys) => ({ mcpServers: { a: { command: "x", ...keys } } });

describe.each([
  ["an upstream's url", (url) => upstream({ url }), ADDRESS, SECRET],
  ["a replica", (url) => upstream({ url: ["http://a.example", url] }), ADDRESS, SECRET],
  ["an upstream's apiKey", (apiKey) => upstream({ apiKey }), SECRET, `${SECRET}\n`],
  ["an upstream's header", (key) => upstream({ headers: { key } }), SECRET, `${SECRET}\n`],
  ["an upstream's headers", (headers) => upstream({ headers }), { key: SECRET }, { host: SECRET }],
  ["a server's url", (url) => remote({ url }), ADDRESS, SECRET],
  ["a server's header", (key) => remote({ headers: { key } }), SECRET, `${SECRET}\n`],
  ["a server's headers", (headers) => remote({ headers }), { key: SECRET }, SECRET],
  ["a variable", (KEY) => local({ env: { KEY } }), SECRET, [SECRET]],
  ["env", (env) => local({ env }), { KEY: SECRET, PORT: 80 }, [SECRET]],
  ["an argument", (key) => local({ args: ["--key", key] }), SECRET, [SECRET]],
  ["an API key", (ann) => ({ apiKeys: { ann } }), SECRET, `${SECRET} `],
  ["a tenant's second key", (key) => ({ apiKeys: { ann: ["k", key] } }), SECRET, `${SECRET} `],
  ["a tenant's keys", (ann) => ({ apiKeys: { ann } }), ["k", SECRET], [[SECRET]]],
  ["apiKeys", (apiKeys) => ({ apiKeys }), { ann: SECRET }, { ann: SECRET, bob: SECRET }],
  ["a seal key", (key) => ({ sealKeys: [key] }), SECRET, "hunter2"],
  ["sealKeys", (sealKeys) => ({ sealKeys }), [SECRET], SECRET],
  ["the HTTP proxy", (http) => ({ proxy: { http } }), ADDRESS, SECRET],
  ["the HTTPS proxy", (https) => ({ proxy: { https } }), ADDRESS, SECRET],
  ["the store", (store) => ({ store }), `postgres://ann:${SECRET}@127.0.0.1/db`, SECRET],
])("a Redacted as %s", (_, configWith, good, bad) => {
  test("means what its value does", () => {
    const plain = decodeConfig(configWith(good));
    expect(plain.left).toBeUndefined();
    expect(revealed(decodeConfig(configWith(Redacted.make(good))).right)).toEqual(
      revealed(plain.right),
    );
  });

  test("is refused as its value is, without showing it", () => {
    const { left } = decodeConfig(configWith(Redacted.make(bad)));
    expect(left.message).toBe(problemWith(configWith(bad)));
    expect(inspect(left, { depth: null })).not.toContain("hunter2");
  });
});

test("a Redacted may hold more of them", () => {
  const { apiKeys } =
    decodeConfig({ apiKeys: Redacted.make({ ann: Redacted.make(SECRET) }) }).right;
  expect(Redacted.value(apiKeys.ann)).toBe(SECRET);
});

test("the program's own object keeps its secrets hidden", () => {
  const config = { apiKeys: { ann: Redacted.make(SECRET) } };
  expect(decodeConfig(config).left).toBeUndefined();
  expect(JSON.stringify(config)).toBe('{"apiKeys":{"ann":"<redacted>"}}');
});

test.each([
  ["host", { host: Redacted.make(SECRET) }],
  ["proxy", { proxy: Redacted.make({ http: ADDRESS }) }],
  ["mcpServers.a.tenants[0]", local({ tenants: [Redacted.make(SECRET)] })],
])("%s, which is no secret, takes no Redacted", (key, config) => {
  expect(problemWith(config)).toBe(`${key} takes no Redacted.`);
});

test("apiKeys that cannot be read do not pass for none", () => {
  const wiped = Redacted.make({ ann: SECRET });
  Redacted.unsafeWipe(wiped);
  const foreign = Object.create({ toJSON: () => "<redacted>" });
  for (const apiKeys of [wiped, foreign]) {
    expect(problemWith({ apiKeys })).toBe(
      "apiKeys is a Redacted that was wiped, or that is not Effect 3's.",
    );
  }
});

const { limits } = decodeConfig({}).right;
const TIME_LIMITS = Object.keys(limits).filter((key) => Duration.isDuration(limits[key]));

describe.each([
  ...TIME_LIMITS.map((
    key,
  ) => [`limits.${key}`, (time) => ({ limits: { [key]: time } }), (all) => all.limits[key]]),
  ["mcpServers.a.timeout", (timeout) => local({ timeout }), (all) => all.mcpServers.a.timeout],
  ["retention", (retention) => ({ retention }), (all) => all.retention],
])("a Duration as %s", (_, configWith, read) => {
  const millisOf = (time) => Duration.toMillis(read(decodeConfig(configWith(time)).right));

  test("is rounded up to whole milliseconds", () => {
    expect([Duration.days(2), Duration.micros(1500n), Duration.nanos(1n)].map(millisOf))
      .toEqual([172_800_000, 2, 1]);
  });

  test("is refused if it is zero", () => {
    expect(problemWith(configWith(Duration.zero))).toBe(problemWith(configWith("0s")));
  });
});

test.each([Duration.days(25), Duration.infinity])("no timer can wait for %s", (drain) => {
  expect(problemWith({ limits: { drain } })).toContain(
    "limits.drain: expected a duration of up to 24 days",
  );
});

test("an infinite retention keeps data for ever", () => {
  expect(decodeConfig({ retention: Duration.infinity }).right.retention).toBeUndefined();
});

test.each([
  [{ limits: { rounds: Duration.seconds(5) } }, /^limits.rounds.* a whole number/],
  [{ limits: { requestSize: Duration.seconds(5) } }, /^limits.requestSize.* a size/],
  [local({ env: { WAIT: Duration.seconds(5) } }), /^mcpServers.a.env.WAIT must be/],
])("a Duration is refused where no time belongs: %#", (config, message) => {
  expect(problemWith(config)).toMatch(message);
});
