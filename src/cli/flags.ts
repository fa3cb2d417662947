// The flags of each command.
import { Options } from "@effect/cli";
import { Option } from "effect";
import { APIS } from "../domain/protocols/mod.ts";

/** A flag, with what its line of `--help` says. */
export interface Flag<A> {
  readonly option: Options.Options<A>;
  readonly usage: string;
  readonly description: string;
}

export type ValuesOf<Flags> = {
  readonly [Name in keyof Flags]: Flags[Name] extends Flag<infer A> ? A : never;
};

const textFlag = (name: string, value: string, description: string): Flag<string | undefined> => ({
  option: Options.text(name).pipe(Options.optional, Options.map(Option.getOrUndefined)),
  usage: `--${name} ${value}`,
  description,
});

const booleanFlag = (name: string, description: string): Flag<boolean> => ({
  option: Options.boolean(name),
  usage: `--${name}`,
  description,
});

// Flags that set configuration are read as text, since the config's schema validates them.

/** What every command needs to build a gateway. */
export const gatewayFlags = {
  config: textFlag("config", "FILE", "The config file, or an editor's MCP file (sluice.yaml)"),
  upstream: textFlag("upstream", "URL", "The model server, such as http://127.0.0.1:8000/v1"),
  api: textFlag("api", APIS.join("|"), "The API that the model server speaks (chat)"),
  store: textFlag("store", "URL", "sqlite:PATH, postgres://... or memory (a SQLite file)"),
  demo: booleanFlag("demo", "Use a scripted model if no upstream is configured"),
};

export const listeningFlags = {
  host: textFlag("host", "HOST", "The address to listen on (127.0.0.1)"),
  port: textFlag("port", "N", "The port to listen on, or 0 for a free one (4100)"),
  allowNet: textFlag(
    "allow-net",
    "HOST[:PORT],...",
    "Private hosts that a server_url or OAuth metadata may name",
  ),
  noAuth: booleanFlag("no-auth", "Listen beyond loopback even though no apiKeys are set"),
};

export type ConfigFlags = Partial<ValuesOf<typeof gatewayFlags & typeof listeningFlags>>;

export const serveFlags = {
  ...gatewayFlags,
  ...listeningFlags,
  watch: booleanFlag("watch", "Apply the config file whenever it changes, with no restart"),
};

export type ServeFlags = ValuesOf<typeof serveFlags>;

export const modelCheckFlags = {
  model: textFlag("model", "NAME,...", "The models that must call a tool. * stands for any text"),
  noModels: booleanFlag("no-models", "Ask no model for a tool call"),
};

export type CheckFlags = ConfigFlags & ValuesOf<typeof modelCheckFlags>;

export const runFlags = {
  model: textFlag("model", "NAME", "The model to ask (the only one, if there is just one)"),
  json: booleanFlag("json", "Print the response object in place of its text"),
  yes: booleanFlag("yes", "Approve every tool call without asking"),
  tenant: textFlag("tenant", "NAME", "The tenant whose models and tools to use (default)"),
  ...gatewayFlags,
};

export type RunFlags = ValuesOf<typeof runFlags>;

export const loginFlags = {
  tenant: textFlag("tenant", "NAME", "The tenant that the sign-in is for (every tenant)"),
  timeout: textFlag("timeout", "TIME", "How long to wait for the browser (5 minutes)"),
  config: gatewayFlags.config,
  store: gatewayFlags.store,
  allowNet: listeningFlags.allowNet,
};

export type LoginFlags = ValuesOf<typeof loginFlags>;

export const usageFlags = {
  from: textFlag("from", "DATE", "The first day, such as 2026-03-01 (29 days before the last)"),
  to: textFlag("to", "DATE", "The last day (today, in UTC)"),
  tenant: textFlag("tenant", "NAME", "The tenant to show (every tenant)"),
  json: booleanFlag("json", "Print JSON in place of a table"),
  config: gatewayFlags.config,
  store: gatewayFlags.store,
};

export type UsageFlags = ValuesOf<typeof usageFlags>;
