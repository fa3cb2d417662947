// Relays a request for embeddings to one server.
import { Effect, type Scope } from "effect";
import type { Limits } from "../../domain/config/schema.ts";
import type { GatewayError } from "../../domain/errors.ts";
import type { Halt } from "../../domain/halt.ts";
import { asObject, type JsonObject, nestsDeeperThan } from "../../domain/json.ts";
import { brokenUpstream, isErrorPayload } from "../../domain/protocols/errors.ts";
import { abbreviate, formatSize, quote } from "../../domain/text.ts";
import { growTo, scopedReservation } from "../admission/in_flight.ts";
import { addToRequestLog } from "../telemetry/logging.ts";
import type { Endpoint } from "./endpoint.ts";
import { readText } from "./transport.ts";

/** Gives the server's answer, which counts in `limits.inFlight` until the scope closes. */
export const relayEmbeddings = Effect.fnUntraced(function* (
  { name, send, readError }: Endpoint,
  body: JsonObject & { readonly model: string },
  { messageSize, jsonDepth }: Limits,
  halt: Halt,
): Effect.fn.Return<JsonObject, GatewayError, Scope.Scope> {
  const broken = (what: string) => brokenUpstream(`Upstream ${quote(name)} ${what}`);
  yield* addToRequestLog({ model: abbreviate(body.model) });
  const reservation = yield* scopedReservation;
  let size = 0;
  const read = Effect.tap(
    yield* send("embeddings", body, { halt }),
    (pieces): Effect.Effect<void, GatewayError> => {
      for (const { length } of pieces) size += length;
      return size > messageSize
        ? broken(`sent embeddings over ${formatSize(messageSize)} (limits.messageSize).`)
        : growTo(reservation, size);
    },
  );
  const text = yield* readText(read, Infinity);
  // Not `parseJson`, which would take far longer to keep the digits of a million numbers.
  const answer = yield* Effect.orElseSucceed(
    Effect.try(() => asObject(JSON.parse(text))),
    () => asObject(null),
  );
  if (nestsDeeperThan(answer, jsonDepth)) {
    return yield* broken(`sent JSON nested over ${jsonDepth} levels deep (limits.jsonDepth).`);
  }
  if (!Array.isArray(answer.data)) {
    return yield* isErrorPayload(answer)
      ? readError(answer)
      : broken("sent no embeddings that Sluice can read.");
  }
  return answer;
});
