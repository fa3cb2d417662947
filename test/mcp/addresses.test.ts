import { once } from "node:events";
import { createServer } from "node:http";
import { Layer } from "effect";
import { Agent, fetch } from "undici";
import { describe, expect, onTestFinished, test } from "vitest";
import { isPublicAddress } from "../../src/domain/hosts.ts";
import { guardedConnector, guardedLookup, Resolver } from "../../src/services/tools/mcp/network.ts";
import { mcpTool, startWithModel } from "../support/gateway.ts";
import { serveOnLoopback } from "../support/loopback.ts";
import { calling, DONE, startMcp } from "../support/mcp.ts";

const dnsRecords = (...addresses) =>
  addresses.map((address) => ({ address, family: address.includes(":") ? 6 : 4 }));

// A lookup opens no socket, so nothing here connects to these.
const lookUp = (...addresses) =>
  new Promise((resolve) =>
    guardedLookup(async () => dnsRecords(...addresses), isPublicAddress)(
      "tools.example",
      { all: true },
      (error, addresses) => resolve(error?.reason ?? addresses),
    )
  );

test.each([
  "10.1.2.3",
  "127.0.0.1",
  "169.254.0.1",
  "fe80::1%eth0",
  "fd00::1",
  "::ffff:192.168.1.1",
])(
  "a name that resolves to %s is refused, even beside a public address",
  async (address) => {
    expect(await lookUp(address)).toBe("Forbidden");
    expect(await lookUp("11.0.0.1", address)).toBe("Forbidden");
    expect(await lookUp("11.0.0.1")).toEqual(dnsRecords("11.0.0.1"));
  },
);

test("a name is checked again for each connection, redirects included", async () => {
  const reached = [];
  // 127.0.0.1 stands in for a public address, and 127.0.0.2 for a private one.
  const { port } = await serveOnLoopback((_, response) => {
    reached.push("public");
    response.writeHead(307, { location: "/next", connection: "close" }).end();
  });
  const privateServer = createServer().on("connection", (socket) => {
    reached.push("private");
    socket.destroy();
  });
  await once(privateServer.listen(port, "127.0.0.2"), "listening");
  const answers = ["127.0.0.1", "127.0.0.2"];
  const connect = guardedConnector(
    async () => dnsRecords(answers.shift()),
    (address) => address === "127.0.0.1",
  );
  const dispatcher = new Agent({ connect });
  onTestFinished(() => dispatcher.destroy().then(() => void privateServer.close()));

  await expect(fetch(`http://tools.example:${port}/`, { dispatcher })).rejects.toMatchObject({
    cause: { reason: "Forbidden" },
  });
  expect([reached, answers]).toEqual([["public"], []]);
});

describe("a request's server_url", () => {
  /** Counts connections, and resolves every name to loopback. */
  const startGuarded = async (allowNet = []) => {
    const { server, port } = await serveOnLoopback((_, response) => response.end());
    const seen = { connections: 0 };
    server.on("connection", () => seen.connections++);
    const around = Layer.succeed(
      Resolver,
      () => Promise.resolve([{ address: "127.0.0.1", family: 4 }]),
    );
    return { seen, port, ...await startWithModel([DONE], { allowNet, options: { around } }) };
  };

  test.each([
    "127.0.0.1",
    "localhost",
    "0x7f.1",
    "2130706433",
    "0177.0.0.1",
    "127.1",
    "127.0.0.1.",
    "１２７。０。０。１",
    "%31%32%37.0.0.1",
    "[0:0:0:0:0:ffff:7f00:1]",
    "[::ffff:127.0.0.1]",
    "[::1]",
    "tools.example",
  ])("may not be at %s", async (host) => {
    const { gateway, port, seen } = await startGuarded(["127.0.0.1:1"]);
    expect(
      await gateway.refused({
        tools: [mcpTool("s", { server_url: `http://${host}:${port}/mcp` })],
      }),
    ).toMatchObject({
      status: 400,
      param: "tools[0].server_url",
      message: expect.stringContaining("--allow-net"),
    });
    expect(seen.connections).toBe(0);
  });

  test("is not followed to another origin", async () => {
    const { port, seen } = await startGuarded();
    const redirect = await serveOnLoopback((_, response) =>
      response.writeHead(307, { location: `http://127.0.0.1:${port}/mcp` }).end()
    );
    const { gateway } = await startWithModel([], { allowNet: [`127.0.0.1:${redirect.port}`] });
    expect((await gateway.refused({ tools: [mcpTool("s", { server_url: redirect.url })] })).message)
      .toMatch(/Redirect.*not followed/);
    expect(seen.connections).toBe(0);
  });

  test("is followed within its origin", async () => {
    const intercept = (request, response) =>
      request.url === "/mcp" && response.writeHead(307, { location: "/mcp/" }).end();
    const mcp = await startMcp({ read: () => "read" }, { intercept });
    const { gateway } = await startWithModel([calling("read"), DONE], { allowNet: ["127.0.0.1"] });
    const { response } = await gateway.stream({ tools: [mcpTool("s", { server_url: mcp.url })] });
    expect(response.output[1].output).toBe("read");
  });

  // This only classifies the addresses, and connects to none of them.
  test("is public only outside every special range", () => {
    const special = [
      "0.0.0.0",
      "10.1.2.3",
      "100.64.0.1",
      "169.254.0.1",
      "172.16.0.1",
      "192.168.1.1",
      "224.0.0.1",
      "::",
      "fe80::1",
      "fc00::1",
      "::ffff:10.0.0.1",
      "::a00:1",
      "64:ff9b::a00:1",
      "2002:a00:1::",
    ];
    expect(special.filter(isPublicAddress)).toEqual([]);
    expect(["11.0.0.1", "172.32.0.1", "2600::1"].every(isPublicAddress)).toBe(true);
  });
});
