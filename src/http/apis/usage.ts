// A tenant's own usage.
import { HttpRouter } from "@effect/platform";
import { Clock, Effect, Schema } from "effect";
import { limitsOf } from "../../domain/config/tenants.ts";
import { RequestError } from "../../domain/errors.ts";
import { Day, DAY_MILLIS, rangeOf, toReport } from "../../domain/usage.ts";
import { Config } from "../../services/config.ts";
import { UsageCounter } from "../../services/usage/counter.ts";
import { authenticate } from "../transport/auth.ts";
import { jsonResponse } from "../transport/json.ts";
import { readQuery } from "../transport/request.ts";

/** This bounds the size of an answer. */
const MAX_DAYS = 366;

const UsageParams = Schema.Struct({ from: Schema.optional(Day), to: Schema.optional(Day) });

const getUsage = Effect.gen(function* () {
  const { tenant } = yield* authenticate;
  const range = rangeOf(yield* readQuery(UsageParams), yield* Clock.currentTimeMillis);
  const days = (Date.parse(range.to) - Date.parse(range.from)) / DAY_MILLIS + 1;
  if (days < 1 || days > MAX_DAYS) {
    const message = `Invalid 'from': expected one of the ${MAX_DAYS} days that end on ${range.to}.`;
    return yield* new RequestError({ code: "invalid_value", param: "from", message });
  }
  const rows = yield* (yield* UsageCounter).read({ ...range, tenant });
  const { tokensPerDay = null } = limitsOf(yield* Config, tenant);
  return jsonResponse({ ...toReport(range, rows), tokens_per_day: tokensPerDay });
});

export const usageApi = HttpRouter.get(HttpRouter.empty, "/v1/usage", getUsage);
