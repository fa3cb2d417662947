import { once } from "node:events";
import { createServer } from "node:http";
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

/** A promise that a test opens by hand, in place of a sleep. */
export function gate() {
  let open;
  const opened = new Promise((resolve) => open = resolve);
  return { open, opened };
}
