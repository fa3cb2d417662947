// The model and tools of a conversation, and how they are carried over from elsewhere.
import { asString, type JsonObject } from "../../../../domain/json.ts";
import { endsInNotKeptNote } from "../../../../domain/omission_notes.ts";
import type { ResponseObject } from "../../../../domain/responses/response.ts";
import { REDACTED } from "../../../../domain/text.ts";
import type { ServerSetup, Setup } from "../../contract/status.ts";

export interface ServerChoice {
  readonly label: string;
  /** Set for a server that is not in the config, and so can be removed. */
  readonly added?: boolean;
  readonly url?: string;
  /** Set for a server that the config adds to every request. */
  readonly attached?: boolean;
  /** The `allowed_tools` of a response that another client made. */
  readonly allowedTools?: unknown;
  /** Set once the user has lifted that limit. */
  readonly allowsAll?: boolean;
  readonly on: boolean;
  readonly needsApproval: boolean;
}

export interface ChatSettings {
  readonly model: string;
  readonly instructions: string;
  readonly servers: ReadonlyArray<ServerChoice>;
  readonly builtins: ReadonlyArray<string>;
}

export const NO_SETTINGS: ChatSettings = { model: "", instructions: "", servers: [], builtins: [] };

/** Adds the servers that the config has gained, and drops the tools that it has lost. */
export const fitToSetup = (settings: ChatSettings, setup: Setup): ChatSettings => {
  const added = settings.servers.filter(({ added }) => added);
  const choiceOf = ({ label, attached }: ServerSetup): ServerChoice => {
    const chosen = serverNamed(settings, label);
    const on = attached || (chosen?.on ?? false);
    return { needsApproval: !attached, ...chosen, label, attached, on };
  };
  const configured = setup.servers.filter(({ label }) => !serverNamed(settings, label)?.added);
  return {
    ...settings,
    servers: [...configured.map(choiceOf), ...added],
    builtins: settings.builtins.filter((type) => setup.builtins.some(({ name }) => name === type)),
  };
};

export const serverNamed = ({ servers }: ChatSettings, label: string): ServerChoice | undefined =>
  servers.find((server) => server.label === label);

export const changeServer = (
  settings: ChatSettings,
  label: string,
  fields: Partial<ServerChoice>,
): ChatSettings => ({
  ...settings,
  servers: settings.servers.map((one) => one.label === label ? { ...one, ...fields } : one),
});

/** Only the user may untick "Ask before each call", so it outlasts a change of conversation. */
export const keepAsking = (next: ChatSettings, before: ChatSettings): ChatSettings =>
  before.servers.filter(({ needsApproval }) => needsApproval).reduce(
    (settings, { label }) => changeServer(settings, label, { needsApproval: true }),
    next,
  );

interface Copied {
  readonly settings: ChatSettings;
  /** What could not be copied, in sentences for the user. */
  readonly notes: ReadonlyArray<string>;
}

/** The settings of a stored response. `own` may have a secret that the response does not show. */
export const copySettings = (response: ResponseObject, own: ChatSettings, setup: Setup): Copied => {
  const tools: ReadonlyArray<JsonObject> = response.tools;
  const isOffered = ({ type }: JsonObject) => setup.builtins.some(({ name }) => name === type);
  const copies = tools.filter(({ type }) => type === "mcp")
    .map((tool) => copyServer(tool, own, setup));
  const servers = copies.flatMap(({ server }) => server ?? []);
  const unused = own.servers.filter(({ label }) => !servers.some((one) => one.label === label));
  const leftOut = tools.filter((tool) => tool.type !== "mcp" && !isOffered(tool))
    .map(({ name, type }) => asString(name) || asString(type));
  return {
    settings: fitToSetup({
      model: response.model,
      instructions: response.instructions ?? "",
      servers: [...servers, ...unused.map((server) => ({ ...server, on: false }))],
      builtins: tools.map(({ type }) => asString(type)),
    }, setup),
    notes: [
      // Sluice stores only the start of long instructions if the first model call failed.
      ...endsInNotKeptNote(response.instructions ?? "")
        ? ["Only the start of its instructions was stored. Complete them under Settings."]
        : [],
      ...copies.flatMap(({ note }) => note ?? []),
      ...leftOut.length > 0
        ? [`The playground cannot run these tools, and leaves them out: ${leftOut.join(", ")}.`]
        : [],
    ],
  };
};

const copyServer = (
  tool: JsonObject,
  own: ChatSettings,
  setup: Setup,
): { server?: ServerChoice; note?: string } => {
  const [label, shownUrl] = [asString(tool.server_label), asString(tool.server_url)];
  const ownUrl = serverNamed(own, label)?.url;
  const url = ownUrl?.replace(/\?.*/s, `?${REDACTED}`) === shownUrl ? ownUrl : shownUrl;
  if (url.endsWith(REDACTED)) {
    return { note: `The URL of ${label} has a query, which is not stored. Add it again by URL.` };
  }
  const server = {
    label,
    added: url !== "" || !setup.servers.some((one) => one.label === label),
    url: url || undefined,
    allowedTools: tool.allowed_tools ?? undefined,
    on: true,
    // A policy for some of the tools becomes one for all of them.
    needsApproval: tool.require_approval !== "never",
  };
  return tool.headers == null && tool.authorization == null ? { server } : {
    server: { ...server, on: false },
    note: `The client gave ${label} credentials or headers, which are not stored. ` +
      "Tick it under Settings to try it without them.",
  };
};
