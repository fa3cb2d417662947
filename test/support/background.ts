import { expect } from "vitest";
import { eventsOf } from "./gateway.ts";
import { gate } from "./loopback.ts";
import { chunk, sse } from "./model.ts";

/** A model's turn that says `first`, and says `second` and ends only when it is released. */
export function heldTurn(first, second) {
  const { open, opened } = gate();
  const turn = async (response) => {
    response.writeHead(200).write(sse(chunk({ content: first })));
    await opened;
    response.end(sse(chunk({ content: second }, "stop"), "[DONE]"));
  };
  return { turn, release: open };
}

/** The events of a background response, to its end. */
export async function resume({ url }, id, after) {
  const from = after === undefined ? "" : `&starting_after=${after}`;
  return eventsOf(await (await fetch(`${url}/v1/responses/${id}?stream=true${from}`)).text());
}

/** Polls a stored response until it has ended. */
export async function ended({ url }, id) {
  let response;
  await expect.poll(async () => {
    response = await (await fetch(`${url}/v1/responses/${id}`)).json();
    return response.status;
  }).toMatch(/^(completed|incomplete|failed|cancelled)$/);
  return response;
}
