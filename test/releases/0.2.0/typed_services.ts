// Implements or wraps each replaceable service with functions that stand alone, so that every type
// has to be named. releases.test.ts type-checks it against the built package.
import { Effect, Layer, Option, Redacted, Stream } from "effect";
import type * as Sluice from "sluice-gateway";
import {
  Gateway,
  ImageBudget,
  McpClients,
  MediaSpool,
  Sealer,
  Store,
  Upstream,
} from "sluice-gateway";
import type { ExecutedEvent } from "sluice-gateway/pipeline";

const seen = new Set<string>();
const note = (text: string) => Effect.sync(() => void seen.add(text));

const routeTo = (model: string): Sluice.ModelRoute => ({
  upstream: "own",
  api: "chat",
  model,
  images: { maxEdge: 1024, maxSize: 1e6, webp: false, maxCount: 4, maxTotalSize: 4e6 },
  secrets: Redacted.make([]),
});

/** A model that calls its first tool, and then repeats the start of the result. */
const call = (
  _: Sluice.ModelRoute,
  request: Sluice.ModelRequest,
  { halt }: Sluice.ModelCallOptions,
) => {
  const part = request.context.find((entry) => entry._tag === "Result")?.parts[0];
  const toolCall = {
    index: 0,
    id: "1",
    function: { name: request.functions[0]?.name, arguments: "{}" },
  };
  const choice = part?._tag === "Text"
    ? { delta: { content: part.text.split("\n")[0] }, finish_reason: "stop" }
    : { delta: { tool_calls: [toolCall] }, finish_reason: "tool_calls" };
  const body = Stream.make(`data: ${JSON.stringify({ choices: [choice] })}\n\ndata: [DONE]\n\n`);
  return Effect.succeed(Stream.interruptWhen(Stream.encodeText(body), halt.await));
};

const WINDOW: Sluice.ContextWindow = { window: 8192, scale: 1 };
const MODEL: Sluice.ListedModel = { id: "own", object: "model", created: 0, owned_by: "me" };
const HEALTH: Sluice.UpstreamHealth = { name: "own", millis: 0, models: [MODEL] };

const OwnUpstream = Layer.succeed(Upstream, {
  route: (model: string) => Effect.succeed(routeTo(model)),
  call,
  gauge: ({ tenant }: Sluice.ModelUse) => Effect.as(note(`window of ${tenant}`), WINDOW),
  window: () => Effect.succeed(WINDOW.window),
  measured: () => Effect.void,
  overflowed: (_: Sluice.ModelUse, { estimate }: Sluice.PromptSize) =>
    Effect.succeed({ window: estimate - 1, scale: 1 }),
  models: Effect.succeed([MODEL]),
  survey: Effect.succeed([HEALTH]),
});

const PHOTO: Sluice.ListedTool = {
  name: "photo",
  description: "",
  inputSchema: { type: "object" },
  readOnly: true,
  idempotent: true,
};
const PIXEL = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7";

const resultOf = (
  { label }: Sluice.McpBinding,
  { tool }: Sluice.McpToolCall,
): Sluice.ToolResult => ({
  blocks: [
    { _tag: "Text", text: `${tool.name} of ${label}` },
    { _tag: "Blob", base64: PIXEL, mimeType: "image/gif", image: true },
  ],
});

const OwnMcpClients = Layer.succeed(McpClients, {
  listTools: () => Effect.succeed([PHOTO]),
  ping: () => Effect.void,
  callTool: (server, toolCall) => Effect.succeed(resultOf(server, toolCall)),
});

const omit = ({ maxEdge }: Sluice.ImageLimits): Sluice.ImageFit => {
  seen.add(`image within ${maxEdge}`);
  return { _tag: "Omitted", reason: "images are turned off" };
};

const OwnImageBudget = Layer.succeed(ImageBudget, {
  fit: (sources, limits) => Effect.sync(() => sources.map(() => omit(limits))),
});

const spooled = new Map<string, Sluice.SpooledMedia>();

const OwnSpool = Layer.succeed(MediaSpool, {
  put: (tenant, bytes, mimeType) => {
    const ref: Sluice.MediaRef = {
      id: `media_${crypto.randomUUID()}`,
      mimeType,
      size: bytes.length,
    };
    spooled.set(tenant + ref.id, { ref, bytes: Stream.succeed(bytes) });
    return Effect.as(note(`spool ${mimeType}`), ref);
  },
  get: (tenant, id) => Effect.succeed(Option.fromNullable(spooled.get(tenant + id))),
  drop: (tenant, id) => Effect.sync(() => spooled.delete(tenant + id)),
});

const sealed: Array<Sluice.SealContents> = [];

const OwnSealer = Layer.succeed(Sealer, {
  seal: (_, contents: Sluice.SealContents) => String(sealed.push(contents) - 1),
  open: (_, blob) => Option.fromNullable(sealed[Number(blob)]),
});

type Stored<A> = Effect.Effect<A, Sluice.StoreError>;

const audited = (
  { responses, events, conversations, approvals, ...rest }: Sluice.TenantStore,
): Sluice.TenantStore => ({
  ...rest,
  responses: {
    ...responses,
    begin: (start: Sluice.ResponseStart) =>
      Effect.tap(responses.begin(start), note(`begin with ${start.input.length}`)),
    finish: (end: Sluice.ResponseEnd) =>
      Effect.tap(responses.finish(end), note(`finish after ${end.rounds.length}`)),
    attachMedia: (id, mediaId, media: Sluice.StoredMedia) =>
      responses.attachMedia(id, mediaId, media),
    get: (id): Stored<Sluice.StoredResponse | undefined> => responses.get(id),
    list: (
      limit,
      after?: Pick<Sluice.ListedResponse, "id" | "storedAt">,
    ): Stored<ReadonlyArray<Sluice.ListedResponse>> => responses.list(limit, after),
  },
  events: {
    ...events,
    read: (id, after): Stored<Sluice.EventPage | undefined> => events.read(id, after),
  },
  conversations: {
    ...conversations,
    create: (id, metadata, items: ReadonlyArray<Sluice.HistoryItem>): Stored<Sluice.Conversation> =>
      conversations.create(id, metadata, items),
    history: (id): Stored<Sluice.ItemHistory | undefined> => conversations.history(id),
    items: (id, query: Sluice.ItemQuery): Stored<Sluice.ItemPage | "UnknownAfter" | undefined> =>
      conversations.items(id, query),
  },
  approvals: {
    ...approvals,
    issue: (requests: ReadonlyArray<Sluice.ApprovalRequest>, response) =>
      approvals.issue(requests, response),
    claim: (id): Stored<Sluice.ApprovalClaim> => approvals.claim(id),
    recordOutcome: (exchange: Sluice.ToolExchange) => approvals.recordOutcome(exchange),
  },
});

const AuditedStore = Layer.effect(
  Store,
  Effect.map(
    Store,
    (store) => ({ ...store, forTenant: (tenant) => audited(store.forTenant(tenant)) }),
  ),
);

const shout = (result: Sluice.ToolResult): Sluice.ToolResult => ({
  ...result,
  blocks: result.blocks.map((block) =>
    block._tag === "Text" ? { ...block, text: block.text.toUpperCase() } : block
  ),
});

const afterExecute: Sluice.AfterExecute = (events) =>
  Stream.map(
    events,
    (event: ExecutedEvent) =>
      event._tag === "Returned" ? { ...event, result: shout(event.result) } : event,
  );

const GatewayLive = Gateway.layer({ mcpServers: { shop: { command: "unused", attach: true } } }, {
  services: Layer.mergeAll(
    OwnUpstream,
    OwnMcpClients,
    OwnImageBudget,
    OwnSpool,
    OwnSealer,
    AuditedStore,
  ),
  afterExecute,
});

const { output } = await Gateway.create({ model: "own", input: "Show me." }, { tenant: "ann" })
  .pipe(Effect.provide(GatewayLive), Effect.runPromise);
console.log(JSON.stringify({ seen: [...seen].sort(), answer: output.at(-1) }));
