import { once } from "node:events";
import { createServer } from "node:http";
import { Agent, fetch } from "undici";
import { expect, onTestFinished, test } from "vitest";
import { isPublicAddress } from "../../src/domain/hosts.ts";
import { guardedConnector, guardedLookup } from "../../src/services/tools/mcp/network.ts";
import { serveOnLoopback } from "../support/loopback.ts";

const found = (...addresses) =>
  addresses.map((address) => ({ address, family: address.includes(":") ? 6 : 4 }));

// A lookup opens no socket, so nothing here connects to these.
const lookUp = (...addresses) =>
  new Promise((resolve) =>
    guardedLookup(async () => found(...addresses), isPublicAddress)(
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
    expect(await lookUp("11.0.0.1")).toEqual(found("11.0.0.1"));
  },
);

test("a name is judged again for each connection, redirects included", async () => {
  const reached = [];
  // 127.0.0.1 stands in for a public address, and 127.0.0.2 for a private one.
  const { port } = await serveOnLoopback((_, response) => {
    reached.push("public");
    response.writeHead(307, { location: "/next", connection: "close" }).end();
  });
  const hidden = createServer().on("connection", (socket) => {
    reached.push("private");
    socket.destroy();
  });
  await once(hidden.listen(port, "127.0.0.2"), "listening");
  const answers = ["127.0.0.1", "127.0.0.2"];
  const connect = guardedConnector(
    async () => found(answers.shift()),
    (address) => address === "127.0.0.1",
  );
  const dispatcher = new Agent({ connect });
  onTestFinished(() => dispatcher.destroy().then(() => void hidden.close()));

  await expect(fetch(`http://tools.example:${port}/`, { dispatcher })).rejects.toMatchObject({
    cause: { reason: "Forbidden" },
  });
  expect([reached, answers]).toEqual([["public"], []]);
});
