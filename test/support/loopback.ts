import { once } from "node:events";
import { createServer, request as send } from "node:http";
import { connect } from "node:net";
import { pipeline } from "node:stream";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";

/** Serves `handler(request, response, jsonBody)` on loopback until the test ends. */
export async function serveOnLoopback(handler, port = 0) {
  const server = createServer((request, response) => {
    text(request).then((body) => handler(request, response, body ? JSON.parse(body) : undefined))
      .catch(() => response.destroy());
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  const stop = async () => {
    server.closeAllConnections();
    await new Promise((resolve) => server.close(resolve));
  };
  onTestFinished(stop);
  const bound = server.address().port;
  return { server, stop, port: bound, url: `http://127.0.0.1:${bound}` };
}

/** A loopback port on which nothing listens. */
export async function freePort() {
  const { port, stop } = await serveOnLoopback(() => undefined);
  await stop();
  return port;
}

/** A promise that a test resolves by calling `open`, so that it need not sleep. */
export function latch() {
  let open;
  const opened = new Promise((resolve) => open = resolve);
  return { open, opened };
}

/**
 * A forward proxy on loopback. `ports` maps host names, which only the proxy can resolve, to
 * loopback ports. If `login` is given, as "NAME:PASSWORD", the proxy requires it.
 */
export async function startProxy(ports, login) {
  const seen = [];
  const expected = login && `Basic ${btoa(login)}`;
  const resolveTarget = (request, { hostname }) => {
    seen.push(`${request.method} ${request.url}`);
    if (request.headers["proxy-authorization"] !== expected) return { status: 407 };
    return hostname in ports ? { host: "127.0.0.1", port: ports[hostname] } : { status: 403 };
  };

  const { server, ...address } = await serveOnLoopback((request, response, body) => {
    const url = new URL(request.url);
    const { status, ...target } = resolveTarget(request, url);
    if (status) return response.writeHead(status).end();
    const { "proxy-authorization": _, ...headers } = request.headers;
    const forwarded = send({
      ...target,
      path: url.pathname + url.search,
      method: request.method,
      headers,
    });
    forwarded.on("error", () => response.destroy()).end(body && JSON.stringify(body));
    forwarded.on("response", (answer) => {
      response.writeHead(answer.statusCode, answer.headers).flushHeaders();
      pipeline(answer, response, () => undefined);
    });
  });
  const tunnels = [];
  server.on("connect", (request, socket) => {
    tunnels.push(socket.on("error", () => undefined));
    const { status, ...target } = resolveTarget(request, new URL(`http://${request.url}`));
    if (status) return socket.end(`HTTP/1.1 ${status} No\r\n\r\n`);
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    pipeline(socket, connect(target), socket, () => undefined);
  });
  onTestFinished(() => tunnels.forEach((socket) => socket.destroy()));
  return { ...address, seen, url: address.url.replace("//", login ? `//${login}@` : "//") };
}
