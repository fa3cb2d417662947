// The routes that read and delete stored responses.
import { HttpRouter, HttpServerResponse } from "@effect/platform";
import { Effect } from "effect";
import { quote } from "../domain/text.ts";
import { retrieve } from "../pipeline/retrieve.ts";
import { Store } from "../services/store/store.ts";
import { authenticate } from "./auth.ts";
import { notFound } from "./errors.ts";
import { pageQuery, pageResponse } from "./paging.ts";

const target = Effect.gen(function* () {
  const { tenant } = yield* authenticate;
  const { id = "" } = yield* HttpRouter.params;
  const missing = notFound(`Response with id ${quote(id)} not found.`);
  return { id, missing, store: (yield* Store).of(tenant) };
});

export const getResponse = Effect.gen(function* () {
  const { id, missing, store } = yield* target;
  return HttpServerResponse.unsafeJson((yield* retrieve(store, id)) ?? (yield* missing));
});

export const deleteResponse = Effect.gen(function* () {
  const { id, missing, store } = yield* target;
  if (!(yield* store.responses.remove(id))) return yield* missing;
  return HttpServerResponse.unsafeJson({ id, object: "response.deleted", deleted: true });
});

export const listInputItems = Effect.gen(function* () {
  const { id, missing, store } = yield* target;
  const page = yield* store.responses.inputs(id, yield* pageQuery);
  return yield* pageResponse(page ?? (yield* missing));
});
