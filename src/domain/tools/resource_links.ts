// The resources that a conversation's results have linked to, which are all that `read_resource`
// opens. They are recorded beside the results, and never read from text that a client could write.
import { Array, Either, Schema } from "effect";
import { digest } from "../ids.ts";
import { withoutBase64 } from "../media/base64.ts";
import { quote, REDACTED } from "../text.ts";
import { type Binding, serverDigest } from "./mcp_server.ts";
import { MAX_URI_LENGTH } from "./result.ts";

/** Clients keep these sealed, so the format must stay readable. */
export const ResourceLink = Schema.Struct({
  uri: Schema.String,
  /** The label that its server had, for messages. */
  label: Schema.String,
  /** Its server's `serverId`. */
  server: Schema.String,
});
export type ResourceLink = typeof ResourceLink.Type;

/** Oldest first. */
export type ResourceLinks = ReadonlyArray<ResourceLink>;

/** What `read_resource` can open in one round. */
export interface Resources {
  /** The request's servers that serve resources. */
  readonly servers: ReadonlyArray<Binding>;
  readonly links: ResourceLinks;
}

/** Two servers can have one address and different credentials, so the name counts too. */
const serverId = (binding: Binding): string =>
  digest(JSON.stringify([binding.configKey ?? [binding.label], serverDigest(binding)]))
    .slice(0, 24);

/** In bytes, as `sizeOfLink` counts them. */
const MAX_RESULT_SIZE = 64 * 1024;
const MAX_CONVERSATION_SIZE = 4 * MAX_RESULT_SIZE;
const LINK_OVERHEAD = 64;

export const sizeOfLink = ({ uri, label }: ResourceLink): number =>
  Buffer.byteLength(uri) + label.length + LINK_OVERHEAD;

/** The first links that fit in `size` bytes. */
export const linksWithin = (links: ResourceLinks, size: number): ResourceLinks => {
  let left = size;
  return Array.takeWhile(links, (link) => (left -= sizeOfLink(link)) >= 0);
};

/** The model must be shown a URI whole, and the server must get it as it gave it. */
const isUsable = (uri: string): boolean =>
  uri.length <= MAX_URI_LENGTH && !uri.includes(REDACTED) && withoutBase64(uri) === uri;

/** The links to record of one result. */
export const linksTo = (binding: Binding, uris: ReadonlyArray<string>): ResourceLinks => {
  const origin = { label: binding.label, server: serverId(binding) };
  const links = [...new Set(uris)].filter(isUsable).map((uri) => ({ uri, ...origin }));
  return linksWithin(links, MAX_RESULT_SIZE);
};

/** Keeps the last of each repeated link, and forgets the oldest when there are too many. */
export const newestLinks = (links: ResourceLinks): ResourceLinks => {
  const distinct = new Map(links.toReversed().map((link) => [link.server + link.uri, link]));
  return linksWithin([...distinct.values()], MAX_CONVERSATION_SIZE).toReversed();
};

/** A URI as a Markdown link shows it. */
export const escapeUri = (uri: string): string =>
  uri.replace(
    /[ \t\r\n()<>\\]/g,
    (char) => `%${char.charCodeAt(0).toString(16).toUpperCase().padStart(2, "0")}`,
  );

export interface LinkedResource {
  readonly binding: Binding;
  /** As the server gave it. */
  readonly uri: string;
  /** Whether another server has linked to the same URI. */
  readonly isAmbiguous: boolean;
}

/**
 * Finds where to read a URI, or says why it cannot be read. The server that linked to it last is the
 * only one that is asked, since another's resource of the same name is another resource.
 */
export const findResource = (
  { servers, links }: Resources,
  given: unknown,
): Either.Either<LinkedResource, string> => {
  if (typeof given !== "string" || given.trim() === "") {
    return Either.left("Give the 'uri' of a link in a tool's result.");
  }
  const wanted = given.trim();
  const matches = links.filter(({ uri }) => uri === wanted || escapeUri(uri) === wanted);
  const link = matches.at(-1);
  if (link === undefined) {
    return Either.left(
      `${quote(wanted)} is not among the resources that this conversation's tool results link ` +
        "to. Copy a link's URI exactly, or call the tool that gave the link again.",
    );
  }
  const binding = servers.find((server) => serverId(server) === link.server);
  if (binding === undefined) {
    return Either.left(
      `${quote(wanted)} cannot be opened: the server that linked to it, then called ` +
        `${quote(link.label)}, is not available in this request.`,
    );
  }
  const isAmbiguous = matches.some(({ server }) => server !== link.server);
  return Either.right({ binding, uri: link.uri, isAmbiguous });
};
