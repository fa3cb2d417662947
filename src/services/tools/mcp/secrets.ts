// What a server is given that it must not be able to pass on by echoing it.
import { Redacted } from "effect";
import { queryValuesOf, splitPair } from "../../../domain/headers.ts";
import type { Binding, HttpEndpoint, StdioEndpoint } from "../../../domain/tools/mcp_server.ts";

/** Each list has the longest first, so that no secret is broken up by a part of itself. */
export interface Secrets {
  /** Every value given. They are removed from what goes wrong with a connection. */
  readonly all: ReadonlyArray<string>;
  /** Removed from a result in which a tool reports an error. */
  readonly inFailures: ReadonlyArray<string>;
  /** Removed from everything. Ordinary text does not hold these by chance. */
  readonly credentials: ReadonlyArray<string>;
}

type Given = readonly [name: string, value: string];

const CREDENTIAL_NAME =
  /authorization|(auth|key)(?![a-z])|token|secret|passw|credential|signature/i;

/** Headers that describe a request, and say nothing of who sent it. */
const DESCRIPTIVE = /^(accept(-.*)?|content-.*|cache-control|user-agent|mcp-protocol-version)$/;

/** A password such as "postgres" is also a word that results need. */
const isDistinct = (value: string) => value.length >= 8 && !/^[a-z]{1,11}$/.test(value);

const looksRandom = (value: string) =>
  value.length >= 16 && /\d/.test(value) && /[a-z]/i.test(value);

const isNamedCredential = ([name, value]: Given) => CREDENTIAL_NAME.test(name) && isDistinct(value);

/** The pieces of a header that a server takes apart, and may echo alone. */
const piecesOf = ([name, value]: Given): ReadonlyArray<Given> => {
  if (name === "cookie") return value.split(";").map((pair) => splitPair(pair.trim()));
  const token = value.replace(/^\w+ +/, "");
  if (!/^basic /i.test(value)) return [[name, token]];
  const login = Buffer.from(token, "base64").toString();
  return [token, login, login.slice(login.indexOf(":") + 1)].map((piece) => [name, piece]);
};

/** Each value as it is, and as it reads inside JSON text or a URL. */
const spellings = (given: ReadonlyArray<Given>): ReadonlyArray<string> => {
  const spelt = given.flatMap(([, value]) => [
    value,
    JSON.stringify(value).slice(1, -1),
    new URLSearchParams({ "": value }).toString().slice(1),
  ]);
  return [...new Set(spelt)].sort((a, b) => b.length - a.length);
};

const ofHttp = ({ headers, url }: HttpEndpoint): Secrets => {
  const given = [
    ...Object.entries(Redacted.value(headers)).flatMap(([name, padded]) => {
      const header = [name, padded.trim()] as const;
      return [header, ...piecesOf(header)];
    }),
    ...queryValuesOf(url),
  ];
  const personal = given.filter(([name]) => !DESCRIPTIVE.test(name));
  return {
    all: spellings(given),
    inFailures: spellings(personal),
    credentials: spellings(personal.filter((one) => isNamedCredential(one) || looksRandom(one[1]))),
  };
};

/** Most variables are paths and settings, which a tool's own errors have good reason to name. */
const ofStdio = ({ env }: StdioEndpoint): Secrets => {
  const given = Object.entries(Redacted.value(env)).flatMap((variable): ReadonlyArray<Given> => [
    variable,
    ["password", URL.parse(variable[1])?.password ?? ""],
  ]);
  const credentials = spellings(given.filter(isNamedCredential));
  return { all: spellings(given), inFailures: credentials, credentials };
};

export const secretsGivenTo = (endpoint: Binding["endpoint"]): Secrets =>
  endpoint._tag === "Http" ? ofHttp(endpoint) : ofStdio(endpoint);
