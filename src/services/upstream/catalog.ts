import { Effect, type Scope } from "effect";
import { type Inquiry, makeInquiry } from "./cache.ts";
import type { Server } from "./endpoint.ts";
import { fetchModels, type Listed } from "./models.ts";
import { type Loaded, type Vendor, vendorOf, VENDORS } from "./vendors.ts";

/** What a server says of one model. */
export interface Published {
  readonly window?: number;
  /** Whether the window is in the list of models. Such servers refuse what does not fit. */
  readonly isListed: boolean;
}

/** What a server says of itself. Nothing here fails: a server that does not answer says nothing. */
export interface Catalog {
  /** The `owned_by` of its models. */
  readonly owner: Effect.Effect<string>;
  /** `maxAge` bounds the age, in milliseconds, of an answer that changes as models are loaded. */
  readonly published: (model: string, maxAge?: number) => Effect.Effect<Published>;
}

export const makeCatalog = (server: Server): Effect.Effect<Catalog, never, Scope.Scope> =>
  Effect.gen(function* () {
    const list = yield* makeInquiry(Effect.map(fetchModels(server), summarize));
    const inquiries = new Map<Vendor | undefined, Inquiry<Loaded>>();
    for (const vendor of VENDORS) inquiries.set(vendor, yield* makeInquiry(vendor.ask(server)));

    return {
      owner: Effect.map(list(), (summary) => summary?.owner ?? ""),
      published: Effect.fnUntraced(function* (model, maxAge) {
        const { vendor, windowOf } = (yield* list()) ?? summarize([]);
        const listed = windowOf(model);
        const inquiry = inquiries.get(vendor);
        if (listed !== undefined || inquiry === undefined) {
          return { window: listed, isListed: listed !== undefined };
        }
        const loaded = yield* inquiry(vendor?.loadsOnDemand ? maxAge : undefined);
        return { window: loaded?.(model), isListed: false };
      }),
    };
  });

const summarize = (models: ReadonlyArray<Listed>) => {
  const vendor = vendorOf(models);
  const windows = new Map(models.map(({ id, window }) => [id, window]));
  const only = vendor?.takesAnyName && models.length === 1 ? models[0] : undefined;
  return {
    vendor,
    owner: models[0]?.owned_by,
    // OpenRouter takes suffixes, such as ":nitro", that it does not list.
    windowOf: (model: string) =>
      windows.get(model) ?? windows.get(model.split(":", 1).join("")) ?? only?.window,
  };
};
