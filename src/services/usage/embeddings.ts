// Counts a call for embeddings, which has no job to hold its usage.
import { Effect, Exit } from "effect";
import { embeddingTokens, estimateInput } from "../../domain/embeddings.ts";
import type { JsonObject } from "../../domain/json.ts";
import { NO_USAGE } from "../../domain/responses/usage.ts";
import type { UsageKey } from "../../domain/usage.ts";
import { addToRequestLog } from "../telemetry/logging.ts";
import { makeRequestUsage } from "./request_usage.ts";

/** A call counts if it is answered or its client leaves, and not if it fails. */
export const countEmbeddings = <E, R>(
  call: Effect.Effect<JsonObject, E, R>,
  { tenant, upstream, model }: Omit<UsageKey, "day">,
  input: unknown,
): Effect.Effect<JsonObject, E, R> =>
  Effect.onExit(call, (exit) => {
    if (Exit.isFailure(exit) && !Exit.isInterrupted(exit)) return Effect.void;
    const reported = { ...NO_USAGE, input: Exit.isSuccess(exit) ? embeddingTokens(exit.value) : 0 };
    const estimate = { input: reported.input > 0 ? 0 : estimateInput(input), output: 0 };
    return makeRequestUsage(tenant).pipe(
      Effect.map((usage) => usage.addModelCall({ upstream, model }, reported, estimate)),
      Effect.flatMap(({ input }) => addToRequestLog({ input_tokens: input })),
    );
  });
