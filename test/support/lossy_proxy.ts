import { request as send } from "node:http";
import { pipeline } from "node:stream";
import { serveOnLoopback } from "./loopback.ts";

/**
 * A reverse proxy on loopback, which loses the answers that `faultOf(request)` picks. A fault is
 * `{ how, when }`, and happens once the promise `when` resolves, or else once the answer has begun:
 *
 * - "drops" closes both connections.
 * - "dropsUnnoticed" closes only the client's, and reads the answer to its end.
 * - "stalls" tells the client nothing, and closes the gateway's connection when the client leaves.
 */
export function startLossyProxy(gateway, faultOf) {
  return serveOnLoopback((request, response, body) => {
    const { how, when } = faultOf(request) ?? {};
    const { "content-length": _, ...headers } = request.headers;
    const { method, url } = request;
    const forwarded = send(gateway.url + url, { method, headers, agent: false });
    forwarded.on("error", () => response.destroy()).end(body && JSON.stringify(body));
    if (how !== "dropsUnnoticed") response.on("close", () => forwarded.destroy());
    const drop = () => how !== "stalls" && response.destroy();
    when?.then(drop);
    forwarded.on("response", (answer) => {
      if (how === undefined) {
        response.writeHead(answer.statusCode, answer.headers).flushHeaders();
        return pipeline(answer, response, () => undefined);
      }
      answer.on("error", () => undefined).resume();
      if (when === undefined) drop();
    });
  });
}

export const isFirstAttempt = ({ headers }) => headers["x-stainless-retry-count"] === "0";
