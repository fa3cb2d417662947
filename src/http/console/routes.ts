// The console's page, and the routes that only it calls.
import { HttpRouter } from "@effect/platform";
import { Effect } from "effect";
import { jsonResponse } from "../transport/json.ts";
import { checkAttachment, getAttachmentLimits } from "./attachments.ts";
import { consolePage } from "./page.ts";
import {
  deleteResponse,
  inspectResponse,
  listModels,
  listResponses,
  listUnstoredInput,
} from "./responses.ts";
import { checkGateway, checkServer, checkUpstreams, getSetup } from "./status.ts";

/** Answers with JSON that no cache may keep. */
const asJson = Effect.map((body: unknown) =>
  jsonResponse(body, { headers: { "cache-control": "no-store" } })
);

export const consoleRoutes = HttpRouter.empty.pipe(
  HttpRouter.get("/", consolePage),
  HttpRouter.get("/console/attachments/limits", asJson(getAttachmentLimits)),
  HttpRouter.post("/console/attachments/check", asJson(checkAttachment)),
  HttpRouter.get("/console/setup", asJson(getSetup)),
  HttpRouter.get("/console/responses", asJson(listResponses)),
  HttpRouter.get("/console/responses/:id", asJson(inspectResponse)),
  HttpRouter.del("/console/responses/:id", asJson(deleteResponse)),
  HttpRouter.get("/console/responses/:id/input_items", asJson(listUnstoredInput)),
  HttpRouter.get("/console/response_models", asJson(listModels)),
  // These are POSTs because a check can start a process, and another site's GET has no `Origin`.
  HttpRouter.post("/console/check/upstreams", asJson(checkUpstreams)),
  HttpRouter.post("/console/check/server", asJson(checkServer)),
  HttpRouter.post("/console/check/gateway", asJson(checkGateway)),
);
