import { Context, Effect, Layer, Record, Schema } from "effect";
import { toUpstreamConfig } from "../domain/config/decode.ts";
import { UpstreamKeys } from "../domain/config/schema.ts";
import { asObject, type JsonObject, parseJson, stringifyJson } from "../domain/json.ts";
import { type Api, APIS, PROTOCOLS } from "../domain/protocols/mod.ts";
import { Config } from "../services/config.ts";
import type { RequestBody } from "../services/upstream/request_body.ts";
import type { Transport } from "../services/upstream/transport.ts";
import { makeUpstream, Upstream } from "../services/upstream/upstream.ts";

const SCRIPT_OVER: ScriptedReply = { status: 400, body: "The script has no more turns." };
const MODELS: ScriptedReply = { status: 200, body: '{"data":[{"id":"scripted"}]}' };

/**
 * A model that follows a script. Routing, request building and parsing are the real ones.
 *
 * @example
 * ```ts
 * const gateway = Gateway.layer({}, { services: ScriptedUpstream.layer([{ text: "Hello." }]) });
 * ```
 */
export class ScriptedUpstream extends Context.Tag("sluice/ScriptedUpstream")<ScriptedUpstream, {
  /** The body of each model call so far. */
  readonly requests: Effect.Effect<ReadonlyArray<JsonObject>>;
}>() {
  /** Stands in for every configured upstream, or for one Chat upstream if there is none. */
  static layer(script: Script): Layer.Layer<Upstream | ScriptedUpstream, never, Config> {
    return Layer.scopedContext(Effect.gen(function* () {
      const requests: Array<JsonObject> = [];
      const nextTurn = (body: JsonObject) => {
        const position = requests.push(body) - 1;
        return typeof script === "function" ? script(body, position) : script[position];
      };
      const replyTo = (url: URL, body: string): ScriptedReply => {
        const api = APIS.find((name) => url.pathname.endsWith(`/${PROTOCOLS[name].path}`));
        if (api === undefined) return MODELS;
        const turn = nextTurn(asObject(parseJson(body))) ?? SCRIPT_OVER;
        return "status" in turn ? turn : { status: 200, body: encodeAnswer(api, turn) };
      };
      const transport: Transport = ({ url, body: sent = new Uint8Array() }) =>
        Effect.map(
          textOfBody(sent),
          (json) => {
            const { status, body } = replyTo(url, json);
            const unread = [Buffer.from(body)];
            return { status, read: Effect.sync(() => unread.splice(0)) };
          },
        );

      const upstream = yield* Effect.updateService(makeUpstream(transport), Config, withAnUpstream);
      // A check's empty request would use up a turn of the script.
      return Context.make(Upstream, { ...upstream, transport: undefined }).pipe(
        Context.add(ScriptedUpstream, { requests: Effect.sync(() => [...requests]) }),
      );
    }));
  }
}

const withAnUpstream = (settings: Context.Tag.Service<Config>) => {
  if (!Record.isEmptyReadonlyRecord(settings.upstreams)) return settings;
  const keys = Schema.decodeSync(UpstreamKeys)({ url: "http://scripted.example" });
  return { ...settings, upstreams: { scripted: toUpstreamConfig(keys) } };
};

export interface ScriptedCall {
  /** The name that the model sees: `LABEL__TOOL` for an MCP tool. */
  readonly name: string;
  /** A string is sent as it is, valid or not. `{}` by default. */
  readonly arguments?: JsonObject | string;
  readonly id?: string;
}

/** What a scripted model says in one round. Text given as an array is streamed in those pieces. */
export interface ScriptedAnswer {
  readonly reasoning?: string | ReadonlyArray<string>;
  readonly text?: string | ReadonlyArray<string>;
  readonly calls?: ReadonlyArray<ScriptedCall>;
  /** Ends the round as if at its token limit. */
  readonly cutOff?: boolean;
  readonly usage?: { readonly input: number; readonly output: number };
}

/** An HTTP reply with exactly this status and body. */
export interface ScriptedReply {
  readonly status: number;
  readonly body: string;
}

/**
 * How a scripted model answers one call: with what it says, or with a raw HTTP reply.
 *
 * @example
 * ```ts
 * const greeting: ScriptedTurn = { text: ["Hello", " there."] };
 * const refusal: ScriptedTurn = { status: 429, body: "Too many requests." };
 * ```
 */
export type ScriptedTurn = ScriptedAnswer | ScriptedReply;

/**
 * One turn for each model call in order, or a function of the call's body and its number from 0.
 *
 * @example
 * ```ts
 * const script: Script = [{ calls: [{ name: "shop__stock" }] }, { text: "There are 3." }];
 * ```
 */
export type Script =
  | ReadonlyArray<ScriptedTurn>
  | ((body: JsonObject, position: number) => ScriptedTurn);

const pieces = (text: ScriptedAnswer["text"]): ReadonlyArray<string> => [text ?? []].flat();

const argumentsText = ({ arguments: args = {} }: ScriptedCall): string =>
  typeof args === "string" ? args : stringifyJson(args);

const chatChunks = (answer: ScriptedAnswer): ReadonlyArray<JsonObject> => {
  const { calls = [], usage } = answer;
  const deltas = [
    ...pieces(answer.reasoning).map((reasoning_content) => ({ reasoning_content })),
    ...pieces(answer.text).map((content) => ({ content })),
    ...calls.map((call, index) => ({
      tool_calls: [
        { index, id: call.id, function: { name: call.name, arguments: argumentsText(call) } },
      ],
    })),
  ];
  const finish_reason = answer.cutOff ? "length" : calls.length > 0 ? "tool_calls" : "stop";
  const counts = usage && { prompt_tokens: usage.input, completion_tokens: usage.output };
  return [
    ...deltas.map((delta) => ({ choices: [{ index: 0, delta }] })),
    { choices: [{ index: 0, delta: {}, finish_reason }], usage: counts },
  ];
};

const responsesEvents = (answer: ScriptedAnswer): ReadonlyArray<JsonObject> => {
  const textItem = (type: string, partType: string, deltas: ReadonlyArray<string>) =>
    deltas.length === 0 ? [] : [{
      head: { type },
      whole: { content: [{ type: partType, text: deltas.join("") }] },
      deltaType: partType,
      deltas,
    }];
  const items = [
    ...textItem("reasoning", "reasoning_text", pieces(answer.reasoning)),
    ...textItem("message", "output_text", pieces(answer.text)),
    ...(answer.calls ?? []).map((call) => ({
      head: { type: "function_call", name: call.name, call_id: call.id },
      whole: { arguments: argumentsText(call) },
      deltaType: "function_call_arguments",
      deltas: [argumentsText(call)],
    })),
  ];
  const status = answer.cutOff ? "incomplete" : "completed";
  const output = items.map(({ head, whole }, i) => ({
    ...head,
    ...whole,
    status: i === items.length - 1 ? status : "completed",
  }));
  const { usage } = answer;
  const counts = usage && { input_tokens: usage.input, output_tokens: usage.output };
  return [
    ...items.flatMap(({ head, deltaType, deltas }, output_index) => [
      { type: "response.output_item.added", output_index, item: head },
      ...deltas.map((delta) => ({ type: `response.${deltaType}.delta`, output_index, delta })),
      { type: "response.output_item.done", output_index, item: output[output_index] },
    ]),
    { type: `response.${status}`, response: { status, output, usage: counts } },
  ];
};

/** The server's side of each protocol, which only tests need. */
const EVENTS: Readonly<Record<Api, (answer: ScriptedAnswer) => ReadonlyArray<JsonObject>>> = {
  chat: chatChunks,
  responses: responsesEvents,
};

const textOfBody = Effect.fnUntraced(function* (body: RequestBody) {
  const pieces: Array<Uint8Array> = [];
  if ("writeWith" in body) {
    yield* body.writeWith((piece) => Effect.sync(() => pieces.push(Buffer.from(piece))));
  } else pieces.push(body);
  return Buffer.concat(pieces).toString();
});

/** An answer as the body of a streamed reply. */
export const encodeAnswer = (api: Api, answer: ScriptedAnswer): string =>
  [...EVENTS[api](answer).map((event) => stringifyJson(event)), "[DONE]"]
    .map((data) => `data: ${data}\n\n`).join("");
