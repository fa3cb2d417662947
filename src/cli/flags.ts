import { Options } from "@effect/cli";
import { Option } from "effect";

const text = (name: string, placeholder: string, description: string) =>
  Options.text(name).pipe(
    Options.withPseudoName(placeholder),
    Options.withDescription(description),
    Options.optional,
    Options.map(Option.getOrUndefined),
  );

const toggle = (name: string, description: string) =>
  Options.boolean(name).pipe(Options.withDescription(description));

/** The flags that set configuration. They stay text, since they are checked with the file's keys. */
export const configFlags = Options.all({
  config: text("config", "FILE", "The config file. By default sluice.yaml or sluice.json, if any."),
  upstream: text("upstream", "URL", "The model server, such as http://127.0.0.1:8000/v1."),
  api: text("api", "chat|responses", "The API that the model server speaks. By default chat."),
  host: text("host", "HOST", "The address to listen on. By default 127.0.0.1."),
  port: text("port", "N", "The port to listen on. By default 4100, and 0 picks a free one."),
  store: text(
    "store",
    "URL",
    "sqlite:PATH, a postgres:// URL, or memory. By default a SQLite file.",
  ),
  allowNet: text("allow-net", "HOST[:PORT],...", "Private hosts that a server_url may name."),
  noAuth: toggle("no-auth", "Listen beyond loopback even though no apiKeys are set."),
});

export type ConfigFlags = typeof configFlags extends Options.Options<infer Flags> ? Flags : never;

export const demoFlag: Options.Options<boolean> = toggle(
  "demo",
  "If no upstream is configured, serve a demo with a scripted model.",
);
