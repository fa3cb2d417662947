import { startWithModel } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { DONE } from "../support/mcp.ts";
import { imagesIn } from "../support/model.ts";

export const USER = { role: "user", content: "hi" };

/** A history in which the model made a call without any reasoning. */
export const AFTER_CALL = [
  USER,
  { type: "function_call", call_id: "call_1", name: "f", arguments: "{}" },
  { type: "function_call_output", call_id: "call_1", output: "ok" },
];

export const TIDE = {
  type: "json_schema",
  name: "tide",
  schema: { type: "object", properties: { tide: { enum: ["low", "high"] } } },
};

export const effortIn = (body) => body.reasoning_effort ?? body.reasoning?.effort;
export const formatIn = (body) => (body.response_format ?? body.text?.format)?.type;
export const toolsIn = (body) => (body.tools ?? []).map((tool) => tool.function ?? tool);
export const systemIn = (body) =>
  body.instructions ?? body.messages?.find(({ role }) => role === "system")?.content;

/** A question about `count` images, which differ from those of any other `seed`. */
export async function withImages(count, seed = 0) {
  const content = await Promise.all(Array.from({ length: count }, async (_, at) => {
    const png = await solid(40 + at, 40 + seed).png().toBuffer();
    return { type: "input_image", image_url: `data:image/png;base64,${png.toString("base64")}` };
  }));
  return {
    input: [{ role: "user", content: [{ type: "input_text", text: "Look." }, ...content] }],
  };
}

export const countsIn = ({ sent }) => sent.map((body) => imagesIn(body).length);

/**
 * A gateway in front of a server that gives the refusal that `refuse` makes of a request, if it
 * makes one. `ask` gives the requests that one response took, and the last of them.
 */
export async function startRefusing(refuse, options = {}) {
  const { gateway, model } = await startWithModel((body, position) => {
    const answer = formatIn(body) || systemIn(body)?.includes("JSON") ? { text: "{}" } : DONE;
    const forced = body.tools?.length === 1 && options.calls;
    return refuse(body, position) || (forced ? { calls: [toolsIn(body)[0]] } : answer);
  }, options.config);
  const sentBy = async (act) => {
    const before = model.requests.length;
    const result = await act();
    const sent = model.requests.slice(before);
    return { sent, last: sent.at(-1), result };
  };
  return {
    gateway,
    model,
    ask: (request, headers) => sentBy(() => gateway.create(request, headers)),
    refused: (request, headers) => sentBy(() => gateway.refused(request, headers)),
  };
}
