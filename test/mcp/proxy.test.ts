import { once } from "node:events";
import { createServer } from "node:tls";
import { Layer } from "effect";
import { expect, onTestFinished, test, vi } from "vitest";
import { parseProxyBypass } from "../../src/domain/hosts.ts";
import { Resolver } from "../../src/services/tools/mcp/network.ts";
import { answerOf, itemsOf, mcpTool, startGateway, startWithModel } from "../support/gateway.ts";
import { startProxy } from "../support/loopback.ts";
import { calling, DONE, startMcp, startWithTools } from "../support/mcp.ts";
import { startModel } from "../support/model.ts";

const TOOLS = { read: () => "read" };
const portOf = ({ url }) => Number(new URL(url).port);
const startBehindProxy = (url, proxy, rest = {}) =>
  startGateway({ upstreams: { far: { url } }, proxy, ...rest });

test.each(["http", "sse"])(
  "an upstream and a configured %s server are reached through a proxy with a login",
  async (transport) => {
    const model = await startModel([calling("read"), DONE]);
    const mcp = await startMcp(TOOLS, { transport });
    const ports = { "model.example": portOf(model), "tools.example": portOf(mcp) };
    const proxy = await startProxy(ports, "me:100%");
    const gateway = await startBehindProxy("http://model.example/v1", { http: proxy.url }, {
      mcpServers: { s: { url: "http://tools.example/mcp", attach: true } },
    });
    const { response } = await gateway.stream();
    expect([itemsOf(response, "mcp_call")[0].output, answerOf(response)]).toEqual([
      "read",
      "Done.",
    ]);
    expect(proxy.seen).toContain("POST http://model.example/v1/chat/completions");
    expect(model.calls[0].headers.host).toBe("model.example");
    expect(mcp.calls[0].headers.host).toBe("tools.example");
  },
);

test("HTTPS is tunnelled, and TLS is spoken with the server itself", async () => {
  const names = [];
  const SNICallback = (name, done) => {
    names.push(name);
    done(new Error("This server has no certificate."));
  };
  const server = createServer({ SNICallback }).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => void server.close());
  const proxy = await startProxy({ "model.example": server.address().port }, "me:secret");
  const gateway = await startBehindProxy("https://model.example/v1", { https: proxy.url });
  expect((await gateway.refused()).status).toBe(502);
  expect(new Set(proxy.seen)).toEqual(new Set(["CONNECT model.example:443"]));
  expect(new Set(names)).toEqual(new Set(["model.example"]));
});

test.each(["http", "https"])(
  "a proxy's refusal of %s is reported without its password",
  async (scheme) => {
    const proxy = await startProxy({}, "me:right");
    const wrong = { [scheme]: proxy.url.replace("right", "wrong-password") };
    const gateway = await startBehindProxy(`${scheme}://model.example/v1`, wrong, {
      mcpServers: { s: { url: `${scheme}://tools.example/mcp` } },
    });
    const refusals = [await gateway.refused(), await gateway.refused({ tools: [mcpTool("s")] })];
    expect(refusals).toMatchObject([502, 424].map((status) => ({
      status,
      message: expect.stringMatching(/Proxy.*407/),
    })));
    expect(JSON.stringify([refusals, gateway.logs])).not.toContain("wrong-password");
  },
);

test("an upstream's idle timeout applies behind a proxy", async () => {
  const model = await startModel([() => undefined]);
  const proxy = await startProxy({ "model.example": portOf(model) });
  const gateway = await startBehindProxy("http://model.example/v1", { http: proxy.url }, {
    limits: { upstreamSilence: 1 },
  });
  expect((await gateway.refused()).message).toContain("limits.upstreamSilence");
});

test("the error names an upstream header that is meant for the proxy", async () => {
  const proxy = await startProxy({});
  const gateway = await startGateway({
    upstreams: { far: { url: "http://model.example", headers: { "proxy-authorization": "x" } } },
    proxy: { http: proxy.url },
  });
  expect((await gateway.refused()).message).toContain("Proxy-Authorization");
});

test("loopback is never proxied", async () => {
  const proxy = await startProxy({});
  const { gateway, mcp } = await startWithTools([calling("read"), DONE], TOOLS, {
    proxy: { http: proxy.url },
  });
  await gateway.stream();
  expect([mcp.calls.length, proxy.seen]).toEqual([1, []]);
});

test("the environment's proxy settings are not read", async () => {
  const model = await startModel([DONE]);
  const ours = await startProxy({ "model.example": portOf(model) });
  const theirs = await startProxy({});
  vi.stubEnv("http_proxy", theirs.url).stubEnv("no_proxy", "*");
  onTestFinished(() => void vi.unstubAllEnvs());
  await (await startBehindProxy("http://model.example/v1", { http: ours.url })).stream();
  expect([ours.seen.length, theirs.seen]).toEqual([2, []]);
});

test("a request's server_url uses the proxy only if allowNet names it", async () => {
  const mcp = await startMcp(TOOLS);
  const proxy = await startProxy({ "named.example": portOf(mcp), "other.example": portOf(mcp) });
  const around = Layer.succeed(Resolver, async () => [{ address: "127.0.0.1", family: 4 }]);
  const { gateway } = await startWithModel([calling("read"), DONE], {
    proxy: { http: proxy.url },
    allowNet: ["named.example"],
    options: { around },
  });
  const at = (host) => ({
    tools: [mcpTool("s", { server_url: `http://${host}:${portOf(mcp)}/mcp` })],
  });
  expect((await gateway.refused(at("other.example"))).code).toBe("address_not_allowed");
  expect([proxy.seen, mcp.handshakes]).toEqual([[], 0]);
  await gateway.stream(at("named.example"));
  expect(mcp.calls).toHaveLength(1);
});

// This only matches the hosts, and connects to none of them.
test.each([
  ["", ["localhost", "a.localhost", "127.9.9.9", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0"], [
    "a.example",
  ]],
  ["b.example, *", ["a.example"], []],
  ["A.example", ["a.example", "x.a.example:81"], ["xa.example", "example"]],
  [".a.example *.b.example", ["a.example", "x.a.example", "x.b.example"], ["c.example"]],
  ["a.example:80,b.example:81", ["a.example", "b.example:81"], ["a.example:81", "b.example"]],
  ["192.0.2.0/24,2001:db8::1,<local>", ["192.0.2.7", "[2001:db8::1]"], [
    "198.51.100.1",
    "[2001:db8::2]",
  ]],
])("with the bypass %j, %j are reached directly and %j are not", (bypass, direct, proxied) => {
  const isDirect = parseProxyBypass(bypass);
  expect([...direct, ...proxied].filter((host) => isDirect(new URL(`http://${host}`)))).toEqual(
    direct,
  );
});
