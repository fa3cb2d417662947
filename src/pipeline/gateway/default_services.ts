import { Effect, Layer, Option } from "effect";
import { InFlight } from "../../services/admission/in_flight.ts";
import { Config } from "../../services/config.ts";
import { ImageBudget } from "../../services/media/images/image_budget.ts";
import { MediaSpool } from "../../services/media/spool/media_spool.ts";
import { Sealer } from "../../services/sealer.ts";
import { Store } from "../../services/store/store.ts";
import { McpClients } from "../../services/tools/mcp/mcp_clients.ts";
import { Upstream } from "../../services/upstream/upstream.ts";
import { RecentCuts } from "../fit_context/recent_cuts.ts";

export const defaultServices = Layer.mergeAll(
  Upstream.layer,
  McpClients.layer,
  ImageBudget.layer,
  Store.layer,
  RecentCuts.layer,
  Layer.unwrapEffect(Effect.map(
    Config,
    ({ limits }) => MediaSpool.layer({ maxSize: limits.spoolSize, maxAge: limits.spoolAge }),
  )),
).pipe(Layer.provideMerge(InFlight.layer));

/** It comes after the replacements, since it takes its key from whichever store is in use. */
export const sealerUnlessReplaced = Layer.unwrapEffect(Effect.map(
  Effect.serviceOption(Sealer),
  Option.match({ onNone: () => Sealer.layer, onSome: (sealer) => Layer.succeed(Sealer, sealer) }),
));
