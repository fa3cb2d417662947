import { homedir } from "node:os";
import { Duration, Redacted } from "effect";
import { expect, test } from "vitest";
import { load } from "./support.ts";

test("flags beat variables, which beat the file", async () => {
  const settings = await load(
    "{ host: file.example, port: 1, allowNet: [file.example], upstreams: { a: { url: 'http://file.example' } } }",
    {
      env: {
        SLUICE_PORT: "2",
        SLUICE_ALLOW_NET: "a.example, b.example:8",
        SLUICE_UPSTREAM: "http://env.example",
        SLUICE_UPSTREAM_API_KEY: "k",
        SLUICE_API_KEYS: "ann=a==,bob=b",
      },
      flags: { port: "0", api: "responses" },
    },
  );
  expect(settings).toMatchObject({
    host: "file.example",
    port: 0,
    allowNet: ["a.example", "b.example:8"],
  });
  expect(Object.values(settings.upstreams)).toMatchObject([{
    url: "http://env.example",
    api: "responses",
  }]);
  expect([settings.upstreams.default.apiKey, settings.apiKeys.ann].map(Redacted.value)).toEqual([
    "k",
    "a==",
  ]);
});

test("expands variables, whose values stay text and secret", async () => {
  const text =
    "port: ${PORT:-8}\nmcpServers:\n  s:\n    command: x\n    args: ['$${A}', '${env:A}']\n    env:\n      K: ${A}";
  const settings = await load(text, { env: { A: "a: [b" } });
  expect(settings).toMatchObject({ port: 8, mcpServers: { s: { args: ["${A}", "a: [b"] } } });
  expect(Redacted.value(settings.mcpServers.s.env)).toEqual({ K: "a: [b" });
  expect(JSON.stringify(settings.mcpServers.s.env)).toBe('"<redacted>"');
});

test("reads JSON as editors save it, and an empty file", async () => {
  const text =
    '\uFEFF{\r\n// mine\r\n"mcpServers": {"s": {"type": "stdio", "command": "x", "timeout": 90,},},}';
  const { mcpServers } = await load(text, { name: "sluice.json" });
  expect(Duration.toSeconds(mcpServers.s.timeout)).toBe(90);
  expect((await load("# nothing yet\n")).port).toBe(4100);
  expect((await load("mcpServers:\nlimits:\n")).limits.rounds).toBe(64);
});

test("keeps YAML's words as they are spelt, wherever text is meant", async () => {
  const { mcpServers: { s }, apiKeys, builtinTools } = await load(`
mcpServers:
  s:
    command: x
    args: [1.10, 007, 0x1F, 1e3, True]
    env: { CHAT: 123456789012345678901 }
apiKeys: { ann: 0012 }
builtinTools:
  image_generation: { server: s, tool: t, defaults: { scale: 1.50 } }`);
  expect(s.args).toEqual(["1.10", "007", "0x1F", "1e3", "True"]);
  expect(Redacted.value(s.env)).toEqual({ CHAT: "123456789012345678901" });
  expect(Redacted.value(apiKeys.ann)).toBe("0012");
  expect(builtinTools.image_generation.defaults).toEqual({ scale: 1.5 });
});

test("reads YAML from Windows, with a $schema key", async () => {
  const text = "\uFEFF$schema: ./sluice.schema.json\r\nhost: a.example # mine\r\nport: 8\r\n";
  expect(await load(text)).toMatchObject({ host: "a.example", port: 8 });
});

test("reads a quantity with a no-break space", async () => {
  expect(Duration.toDays((await load("retention: 30\u00A0days")).retention)).toBe(30);
});

test.each([["yes", true], ["Off", false], ["'true'", true], ["${ON}", true], ["false", false]])(
  "reads the switch %s as %s",
  async (text, on) => {
    expect((await load(`noAuth: ${text}`, { env: { ON: "1" } })).noAuth).toBe(on);
  },
);

test.each([
  [Buffer.from("\uFEFFport: 8", "utf16le"), {}, /sluice.yaml: it is not UTF-8/],
  [Buffer.from("store: sqlite:é.db", "latin1"), {}, /sluice.yaml: it is not UTF-8/],
  [
    '{"port": 1,\n "port": 2}',
    { name: "x.json" },
    /x.json: line 2, column 2: 'port' is given twice/,
  ],
  ["port: 1\n---\nport: 2", {}, /line 2, column 1: a second document/],
  ["noAuth: maybe", {}, /noAuth: expected true or false/],
  ["", { env: { SLUICE_NO_AUTH: "ture" } }, /^SLUICE_NO_AUTH: noAuth: expected true or false/],
  [undefined, {}, /sluice.yaml: it cannot be read.*ENOENT/],
  ["a: [1\nb: secret", {}, /sluice.yaml: line 2, column 1: (?!.*secret)/],
  ['{\n"port" 1}', { name: "x.json" }, /x.json: line 2, column 8: colon expected/],
  [String.raw`{"store": "sqlite:C:\data"}`, { name: "x.json" }, /line 1.*backslash.* doubled/],
  ["{ “port”: 1 }", { name: "x.json" }, /line 1, column 3: .*straight double quotes/],
  ["```yaml\nport: 1\n```", {}, /line 1, column 1: this line is a Markdown fence/],
  ["host:\u00A0a\nport: 1", {}, /line 1, column 1: this line has a no-break space/],
  ["- a", {}, /must hold keys/],
  ["mcpServer: {}", {}, /sluice.yaml: mcpServer is not a known key. Did you mean 'mcpServers'\?/],
  [
    "upstreams: { a: { url: 'http://a.example', apikey: x } }",
    {},
    /upstreams.a.apikey is not a known key. Did you mean 'apiKey'\?/,
  ],
  ["mcpServers: { s: { comand: x } }", {}, /mcpServers.s.comand .* 'command'/],
  ["limits: { round: 1 }", {}, /limits.round .* 'rounds'/],
  ["upstreams: { a: {} }", {}, /upstreams.a.url is missing/],
  ["upstreams: { a: { url: 'localhost:8000' } }", {}, /upstreams.a.url: expected an http/],
  [
    "upstreams: { a: { url: 'http://a.example', models: x } }",
    {},
    /upstreams.a.models must be an array/,
  ],
  ["mcpServers: { s: {} }", {}, /mcpServers.s: expected either a 'command' or a 'url'/],
  ["limits: { toolSilence: soon }", {}, /limits.toolSilence: expected a duration/],
  ["limits: { requestSize: -1 }", {}, /limits.requestSize: expected a size/],
  ["apiKeys: { a: '${NOPE}' }", {}, /apiKeys.a uses the variable NOPE, which is not set/],
  ["mcpServers: { s: { command: '${input:api-key}' } }", {}, /input:api-key, which is not set/],
  ["mcpServers: { s: { command: x, forwardHeaders: [a] } }", {}, /cannot be sent headers/],
  ["", { env: { SLUICE_API_KEYS: "one,two" } }, /^SLUICE_API_KEYS: each key needs a tenant/],
  ["upstreams: { a: {}, b: {} }", { env: { SLUICE_UPSTREAM_API_KEY: "k" } }, /which upstream/],
  ["hosts: [a]", { env: { SLUICE_HOST: "::1" } }, /sluice.yaml: hosts is not a known key/],
  ["host-name: a", { env: { SLUICE_HOST: "::1" } }, /sluice.yaml: host-name is not a known key/],
  ["upstreams: [a]", { flags: { api: "chat" } }, /sluice.yaml: upstreams must be an object/],
  ["upstreams: { a: b }", { flags: { api: "chat" } }, /sluice.yaml: upstreams.a must be an object/],
  ["apiKeys: { a: '' }", {}, /apiKeys.a: expected a key/],
  ["apiKeys: { a: k, b: k }", {}, /apiKeys.b repeats the key of 'a'/],
  ["", { flags: { port: "http" } }, /^--port: port: expected a whole number from 0 to 65535/],
  ["", { flags: { upstream: "http://a.example", api: "grpc" } }, /^--api: .*'chat' or 'responses'/],
  ["", { env: { SLUICE_ALLOW_NET: "http://a.example" } }, /^SLUICE_ALLOW_NET: .*HOST or HOST:PORT/],
])("names the place and the cause of bad config %#", async (text, options, message) => {
  expect(await load(text, options)).toMatch(message);
});

test.each(["c2VjcmV0", "c2VjcmU=", "c2VjcmV0MQ=="])(
  "the bare key %s is taken whole",
  async (key) => {
    const { apiKeys } = await load("", { env: { SLUICE_API_KEYS: key } });
    expect(Object.entries(apiKeys).map(([tenant, value]) => [tenant, Redacted.value(value)]))
      .toEqual([["default", key]]);
  },
);

test("the proxy variables fill in, one by one, what the file's proxy leaves out", async () => {
  const proxyOf = async (text, env) => {
    const { http, https, bypass } = (await load(text, { env })).proxy;
    return [http && Redacted.value(http), https && Redacted.value(https), bypass];
  };
  const env = {
    HTTP_PROXY: "a.example:1",
    HTTPS_PROXY: "https://b.example",
    NO_PROXY: "c.example",
  };
  const all = ["http://a.example:1", "https://b.example", "c.example"];

  expect(await proxyOf("{}", env)).toEqual(all);
  expect(await proxyOf("{}", { HTTP_PROXY: "", https_proxy: "u:p@d.example:2", no_proxy: "*" }))
    .toEqual([undefined, "http://u:p@d.example:2", "*"]);
  expect(await proxyOf("{}", { ...env, http_proxy: "e.example" }))
    .toEqual(all.with(0, "http://e.example"));
  expect(await proxyOf("proxy: { https: 'http://f.example', http: null }", env))
    .toEqual([undefined, "http://f.example", "c.example"]);
});

test("a proxy variable that cannot be used is named, and its password is not", async () => {
  const message = await load("{}", { env: { https_proxy: "socks5://u:hunter2@a.example" } });
  expect(message).toMatch(/^https_proxy: proxy\.https.*http:\/\//);
  expect(message).not.toContain("hunter2");
});

test.each([
  ["apiKeys:\n  ann: *hunter2", /line 2, column 8: text that starts with \* needs quotes/],
  ["apiKeys:\n  ann: !hunter2", /line 2, column 8: text that starts with ! needs quotes/],
  ["apiKeys:\n  ann: |hunter2", /line 2, column 9: .*extra characters/],
  ['apiKeys:\n  ann: "\\Uhunter2"', /line 2, column 9: a backslash/],
  ["apiKeys: { ann:hunter2 }", /line 1, column 12: the colon .* needs a space/],
  ["tenantLimits:\n  *: { openResponses: 1 }", /line 2, column 3: .*needs quotes/],
])(
  "YAML that misreads %j gets a message with its place and none of its text",
  async (text, why) => {
    const message = await load(text);
    expect(message).toMatch(why);
    expect(message).not.toContain("hunter2");
  },
);

test("YAML's own anchors and tags are read", async () => {
  expect(await load("apiKeys: { ann: &name !!str 12 }\nhost: *name")).toMatchObject({ host: "12" });
});

test("a store under ~ is in the home folder", async () => {
  expect((await load("store: sqlite:~/s.db")).store.path).toBe(`${homedir()}/s.db`);
});
