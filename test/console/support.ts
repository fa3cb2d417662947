import { sentViews } from "../../src/domain/conversation/sent_parts.ts";

export const inspectionOf = async ({ url }, { id }, headers = {}) =>
  (await fetch(`${url}/console/responses/${id}`, { headers })).json();

export const lines = (count, name = "") =>
  Array.from({ length: count }, (_, n) => `Line ${n} of ${name}: the heron stood by its nets.`)
    .join("\n");

const base64Of = (url) => url.slice(url.indexOf(",") + 1);

/** The text and the images of each call's result in an upstream request, by the call's id. */
export function resultsById(body) {
  if (body.input) {
    const outputs = body.input.filter(({ type }) => type === "function_call_output");
    return new Map(outputs.map(({ call_id, output }) => {
      const parts = typeof output === "string" ? [{ text: output }] : output;
      const text = parts.flatMap(({ text }) => text ?? []).join("\n");
      return [call_id, {
        text,
        images: parts.flatMap(({ image_url }) => image_url ?? []).map(base64Of),
      }];
    }));
  }
  const results = new Map();
  let owner;
  for (const { role, content, tool_call_id } of body.messages) {
    if (role === "tool") results.set(tool_call_id, { text: content, images: [] });
    for (const { text, image_url } of Array.isArray(content) ? content : []) {
      if (image_url) owner?.images.push(base64Of(image_url.url));
      else owner = results.get(/^\[From \S+ \(call (\S+)\):\]$/.exec(text)?.[1]);
    }
  }
  return results;
}

/** The same for one round, from what the console is told. */
export async function recordedResults({ url }, { rounds, exchanges }, round) {
  const download = async ({ id }) =>
    Buffer.from(await (await fetch(`${url}/v1/media/${id}`)).arrayBuffer()).toString("base64");
  const results = new Map();
  for (const { id, call, result } of exchanges) {
    const view = sentViews(rounds, id, result).findLast((one) => one.round <= round);
    if (view === undefined || view.isLeftOut) continue;
    results.set(call.callId, {
      text: view.text,
      images: await Promise.all(view.media.map(download)),
    });
  }
  return results;
}
