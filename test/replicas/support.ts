import { startGateway } from "../support/gateway.ts";
import { freePort } from "../support/loopback.ts";
import { chunk, sse, startModel } from "../support/model.ts";

/**
 * Scripted replicas. Each answers with its own number, unless a test sets its `fault` to a turn, or
 * `script(body, number)` gives one.
 */
export const startReplicas = (count, script = () => undefined, options = {}) =>
  Promise.all(Array.from({ length: count }, async (_, n) => {
    const replica = await startModel(
      (body) => replica.fault ?? script(body, n) ?? { text: `${n}` },
      options,
    );
    return replica;
  }));

export const fleetOf = (replicas, fields = {}) => ({
  fleet: { url: replicas.map(({ url }) => url), ...fields },
});

export async function startFleet(count, { script, upstream, ...config } = {}) {
  const replicas = await startReplicas(count, script);
  const gateway = await startGateway({ upstreams: fleetOf(replicas, upstream), ...config });
  return { replicas, gateway };
}

export const deadUrl = async () => `http://127.0.0.1:${await freePort()}/v1`;

/** A turn that sends these events, and then loses its connection. */
export const cutAfter = (...events) => (response) =>
  response.writeHead(200).write(`:\n\n${sse(...events)}`, () => response.destroy());

export const ROLE = chunk({ role: "assistant", content: "" });

export const upTo = (count) => Array.from({ length: count }, (_, n) => n);
