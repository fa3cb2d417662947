// `/v1/models` as a client of Anthropic's API reads it.
import { Effect, Schema } from "effect";
import type { Model } from "../../../services/upstream/catalog.ts";
import { Upstream } from "../../../services/upstream/upstream.ts";
import { integerText, readQuery } from "../../transport/request.ts";

const Page = Schema.Struct({
  limit: Schema.optional(integerText(1, 1000)),
  after_id: Schema.optional(Schema.String),
  before_id: Schema.optional(Schema.String),
});

const DEFAULT_LIMIT = 20;

/** The last time that a `Date` can hold. A server may give any number. */
const MAX_MILLIS = 8.64e15;

export const toAnthropicModel = Effect.fnUntraced(
  function* ({ id, created }: Model, tenant: string) {
    const upstream = yield* Upstream;
    const window = yield* upstream.route(id, tenant).pipe(
      Effect.flatMap((route) => upstream.window({ route, tenant })),
      Effect.orElseSucceed(() => undefined),
    );
    return {
      type: "model",
      id,
      display_name: id,
      created_at: new Date(Math.min(Math.max(created * 1000, 0), MAX_MILLIS)).toISOString(),
      max_input_tokens: window ?? null,
      max_tokens: null,
      capabilities: null,
      lifecycle: "active",
      line: null,
      deprecated_at: null,
      retires_at: null,
    };
  },
);

/** The page of models that the request's query asks for. */
export const toAnthropicList = Effect.fnUntraced(
  function* (models: ReadonlyArray<Model>, tenant: string) {
    const { limit = DEFAULT_LIMIT, after_id, before_id } = yield* readQuery(Page);
    const indexOf = (wanted?: string) => models.findIndex(({ id }) => id === wanted);
    const end = before_id === undefined ? models.length : Math.max(indexOf(before_id), 0);
    const start = after_id === undefined ? 0 : indexOf(after_id) + 1 || models.length;
    const within = models.slice(start, end);
    const page = before_id === undefined ? within.slice(0, limit) : within.slice(-limit);
    return {
      data: yield* Effect.forEach(page, (model) => toAnthropicModel(model, tenant), {
        concurrency: "unbounded",
      }),
      has_more: within.length > limit,
      first_id: page[0]?.id ?? null,
      last_id: page.at(-1)?.id ?? null,
    };
  },
);
