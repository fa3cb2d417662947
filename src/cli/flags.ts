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

export const text = (
  name: string,
  value: string,
  description: string,
): Flag<string | undefined> => ({
  option: Options.text(name).pipe(Options.optional, Options.map(Option.getOrUndefined)),
  usage: `--${name} ${value}`,
  description,
});

export const toggle = (name: string, description: string): Flag<boolean> => ({
  option: Options.boolean(name),
  usage: `--${name}`,
  description,
});

// Flags that set configuration stay text, since they are checked with the file's keys.

/** What every command needs to build a gateway. */
export const gatewayFlags = {
  config: text("config", "FILE", "The config file, or an editor's MCP file (sluice.yaml)"),
  upstream: text("upstream", "URL", "The model server, such as http://127.0.0.1:8000/v1"),
  api: text("api", APIS.join("|"), "The API that the model server speaks (chat)"),
  store: text("store", "URL", "sqlite:PATH, postgres://... or memory (a SQLite file)"),
  demo: toggle("demo", "Use a scripted model if no upstream is configured"),
};

export const listeningFlags = {
  host: text("host", "HOST", "The address to listen on (127.0.0.1)"),
  port: text("port", "N", "The port to listen on, or 0 for a free one (4100)"),
  allowNet: text(
    "allow-net",
    "HOST[:PORT],...",
    "Private hosts that a request's server_url may name",
  ),
  noAuth: toggle("no-auth", "Listen beyond loopback even though no apiKeys are set"),
};

export type ConfigFlags = Partial<ValuesOf<typeof gatewayFlags & typeof listeningFlags>>;
