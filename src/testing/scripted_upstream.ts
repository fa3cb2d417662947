import { Context, Effect, Layer, Record, Schema } from "effect";
import { UpstreamConfig } from "../domain/config/schema.ts";
import { asObject, type JsonObject, parseJson } from "../domain/json.ts";
import { APIS, PROTOCOLS } from "../domain/protocols/mod.ts";
import { Config } from "../services/config.ts";
import type { Outgoing, Transport } from "../services/upstream/transport.ts";
import { makeUpstream, Upstream } from "../services/upstream/upstream.ts";
import { encodeAnswer, type Script, type ScriptedReply } from "./script.ts";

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
      const replyTo = ({ url, body = "" }: Outgoing): ScriptedReply => {
        const api = APIS.find((name) => url.pathname.endsWith(`/${PROTOCOLS[name].path}`));
        if (api === undefined) return MODELS;
        const turn = nextTurn(asObject(parseJson(body))) ?? SCRIPT_OVER;
        return "status" in turn ? turn : { status: 200, body: encodeAnswer(api, turn) };
      };
      const transport: Transport = (request) =>
        Effect.sync(() => {
          const { status, body } = replyTo(request);
          const unread = [Buffer.from(body)];
          return { status, read: Effect.sync(() => unread.splice(0)) };
        });

      const upstream = yield* Effect.updateService(makeUpstream(transport), Config, withAnUpstream);
      return Context.make(Upstream, upstream).pipe(
        Context.add(ScriptedUpstream, { requests: Effect.sync(() => [...requests]) }),
      );
    }));
  }
}

const withAnUpstream = (settings: Context.Tag.Service<Config>) =>
  Record.isEmptyReadonlyRecord(settings.upstreams)
    ? {
      ...settings,
      upstreams: {
        scripted: Schema.decodeSync(UpstreamConfig)({ url: "http://scripted.example" }),
      },
    }
    : settings;
