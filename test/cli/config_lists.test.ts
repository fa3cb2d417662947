import { Redacted } from "effect";
import { expect, test } from "vitest";
import { keysOf } from "../../src/domain/config/tenants.ts";
import { load } from "./support.ts";

const keysIn = (settings) =>
  keysOf(settings).map(([tenant, key]) => `${tenant} ${Redacted.value(key)}`).sort();

test.each([
  ["ann=one,bob=two,ann=three==", ["ann one", "ann three==", "bob two"]],
  ["old,default=new", ["default new", "default old"]],
  ["constructor=one,constructor=two", ["constructor one", "constructor two"]],
])("SLUICE_API_KEYS=%s gives a tenant several keys", async (SLUICE_API_KEYS, keys) => {
  expect(keysIn(await load("", { env: { SLUICE_API_KEYS } }))).toEqual(keys);
});

test("numbers in YAML stay as they are spelt in keys, tenants and a fallback", async () => {
  const settings = await load(`
apiKeys: { 007: [0012, 1e3, true] }
upstreams:
  a: { url: "http://a.example", tenants: [007], fallback: { upstream: 2, model: 4.10 } }
  2: { url: "http://b.example" }`);
  expect(keysIn(settings)).toEqual(["007 0012", "007 1e3", "007 true"]);
  expect(settings.upstreams.a)
    .toMatchObject({ tenants: ["007"], fallback: { upstream: "2", model: "4.10" } });
});

test("variables are expanded in lists of keys and of replicas", async () => {
  const text = `
apiKeys:
  ann: ["\${NEW}", "\${OLD}"]
upstreams:
  a:
    url:
      - \${FIRST}
      - http://\${HOST:-b.example}/v1`;
  const settings = await load(text, { env: { NEW: "1,2", OLD: "03", FIRST: "http://a.example" } });
  expect(keysIn(settings)).toEqual(["ann 03", "ann 1,2"]);
  expect(settings.upstreams.a.replicas).toEqual(["http://a.example", "http://b.example/v1"]);
  expect(JSON.stringify(settings.moreApiKeys)).toBe('{"ann":["<redacted>"]}');
});

const URL = "http://hunter2.example/v1?key=hunter2";
const upstream = (keys) => ({ upstreams: { a: { url: URL, ...keys }, hosted: { url: URL } } });

test.each([
  [{ apiKeys: { hunter2: null } }, "apiKeys has a name with no key."],
  [
    { apiKeys: { ann: ["other", "hunter2"] }, tenantLimits: { hunter2: {} } },
    "tenantLimits: write the tenant's name, 'ann', and not its key.",
  ],
  [
    { apiKeys: { ann: "hunter2" }, mcpServers: { s: { command: "x", tenants: ["hunter2"] } } },
    "mcpServers.s.tenants: write the tenant's name, 'ann', and not its key.",
  ],
  [{ apiKeys: { ann: [] } }, "apiKeys.ann: expected a list of at least one."],
  [{ apiKeys: { ann: ["hunter2", "hunter2 x"] } }, "apiKeys.ann[1]: expected a key"],
  [{ apiKeys: { ann: ["hunter2", null] } }, "apiKeys.ann[1] must be a string, not null."],
  [{ apiKeys: { ann: ["hunter2", "${NOPE}"] } }, "apiKeys.ann[1] uses the variable NOPE"],
  [{ apiKeys: { ann: ["a", "hunter2"], bob: ["b", "hunter2"] } }, "bob repeats the key of 'ann'"],
  [upstream({ url: [] }), "upstreams.a.url: expected a list of at least one."],
  [upstream({ url: [URL, "hunter2:80"] }), "upstreams.a.url[1]: expected an http"],
  [upstream({ url: [URL, "http://b.example", URL] }), "a.url[2] repeats an earlier replica."],
  [upstream({ url: ["http://hunter2.example", "HTTP://hunter2.example:80/"] }), "url[1] repeats"],
  [upstream({ fallback: { upstream: "hostd" } }), "'hostd' is not in upstreams. Did you mean"],
  [upstream({ fallback: { upstream: "a" } }), "a.fallback.upstream must be another upstream."],
  [upstream({ fallback: { model: "m" } }), "upstreams.a.fallback.upstream is missing."],
  [upstream({ fallback: "hosted" }), "upstreams.a.fallback must be an object"],
  [upstream({ tenants: null }), "upstreams.a.tenants must be an array"],
  [
    { ...upstream({ tenants: ["anne"] }), apiKeys: { ann: ["hunter2"] } },
    "upstreams.a.tenants: 'anne' is not in apiKeys. Did you mean 'ann'?",
  ],
])("bad config %# is named, with no key and no URL", async (config, expected) => {
  const message = await load(JSON.stringify(config));
  expect(message).toContain(expected);
  expect(message).not.toContain("hunter2");
});

test("a key that the variable gives to two tenants is refused, and not shown", async () => {
  expect(await load("", { env: { SLUICE_API_KEYS: "ann=a,ann=hunter2,bob=hunter2" } }))
    .toMatch(/^SLUICE_API_KEYS: apiKeys.\w+ repeats the key of '\w+'. One key is one tenant.$/);
});
