// Tells whether a connection to an MCP server is still good after the config has changed. A server
// has a new version whenever a setting changes that its connections are made from.
import { Record, Redacted } from "effect";
import { fingerprintOf } from "../config/fingerprint.ts";
import type { McpServerConfig, Settings } from "../config/schema.ts";
import { type AnyBinding, isAppBinding } from "./mcp_server.ts";

/** Every request asks for it, so it is worked out once. */
const versions = new WeakMap<McpServerConfig, string>();

export const serverVersion = (name: string, config: McpServerConfig): string => {
  const digest = versions.get(config) ?? digestOf(config);
  versions.set(config, digest);
  return `mcpServers ${name} ${digest}`;
};

const digestOf = (config: McpServerConfig): string => {
  const { command, args, env, cwd, url, headers, forwardHeaders, oauth, isolation } = config;
  const maps = [env, headers].map((map) => Record.toEntries(map ? Redacted.value(map) : {}).sort());
  const forwarded = forwardHeaders.toSorted();
  return fingerprintOf([command, args, cwd, url, maps, forwarded, oauth, isolation]);
};

/** The version of a request's own server at a private address, which this rule allows. */
export const allowedServerVersion = (rule: string): string => `allowNet ${rule}`;

export const versionsOf = (bindings: ReadonlyArray<AnyBinding>): ReadonlyArray<string> =>
  bindings.flatMap((binding) => isAppBinding(binding) ? [] : binding.version ?? []);

export const serverVersionsIn = ({ mcpServers, allowNet }: Settings): ReadonlyArray<string> => [
  ...Record.collect(mcpServers, serverVersion),
  ...allowNet.map(allowedServerVersion),
];
