// Classifies hosts as loopback or public, and matches URLs against `allowNet` and `NO_PROXY`.
import ipaddr from "ipaddr.js";

export const isLoopback = (host: string): boolean =>
  /(^|\.)localhost$/.test(host) || addressOf(host)?.range() === "loopback";

export const isPublicAddress = (address: string): boolean => {
  const parsed = ipaddr.process(address);
  // IPv6 outside 2000::/3 is not global, and some of it embeds an IPv4 address.
  return parsed.range() === "unicast" &&
    (parsed.kind() === "ipv4" || parsed.match(ipaddr.parseCIDR("2000::/3")));
};

/** Parses a host as an IP address. A host name gives `undefined`. */
const addressOf = (host: string): ipaddr.IPv4 | ipaddr.IPv6 | undefined => {
  const bare = withoutBrackets(host);
  return ipaddr.isValid(bare) ? ipaddr.process(bare) : undefined;
};

/** A URL writes an IPv6 address in brackets. */
export const withoutBrackets = (host: string): string => host.replace(/^\[|\]$/g, "");

/** One entry of `allowNet`. With no port it allows every port. */
interface HostRule {
  /** Normalised by `URL`, so that `0x7f.1` and `127.0.0.1` are the same host. */
  readonly hostname: string;
  readonly port?: number;
}

export const parseHostRule = (text: string): HostRule | undefined => {
  const bareIpv6 = URL.parse(`http://[${text}]`);
  const url = bareIpv6 ?? URL.parse(`http://${text}`);
  if (url === null || /[/@?#*]/.test(text)) return undefined;
  const port = bareIpv6 === null ? /:(\d+)$/.exec(text)?.[1] : undefined;
  return { hostname: url.hostname, port: port === undefined ? undefined : Number(port) };
};

/** The entry of `allowNet` that allows a URL. */
export const findAllowed = (allowNet: ReadonlyArray<string>, url: URL): string | undefined =>
  allowNet.find((entry) => {
    const rule = parseHostRule(entry);
    return rule && ruleAllows(rule, url);
  });

const ruleAllows = (rule: HostRule, url: URL): boolean =>
  rule.hostname === url.hostname && (rule.port === undefined || rule.port === portOf(url));

const portOf = (url: URL): number =>
  url.port === "" ? (url.protocol === "https:" ? 443 : 80) : Number(url.port);

type UrlPredicate = (url: URL) => boolean;

/**
 * Tells whether a URL is reached without the proxy. `bypass` has the syntax of `NO_PROXY`. Other
 * programs read that variable too, so an entry that Sluice does not understand is ignored.
 */
export const parseProxyBypass = (bypass: string): UrlPredicate => {
  const rules = [isThisMachine, ...bypass.split(/[\s,]+/).map(parseBypassEntry)];
  return (url) => rules.some((rule) => rule(url));
};

/** These hosts always bypass the proxy, which would take them to mean its own machine. */
const isThisMachine: UrlPredicate = ({ hostname }) =>
  isLoopback(hostname.replace(/\.$/, "")) || addressOf(hostname)?.range() === "unspecified";

const parseBypassEntry = (entry: string): UrlPredicate => {
  if (entry === "*") return () => true;
  if (ipaddr.isValidCIDR(entry)) {
    const range = ipaddr.parseCIDR(entry);
    return (url) => {
      const address = addressOf(url.hostname);
      return address?.kind() === range[0].kind() && address.match(range);
    };
  }
  const rule = parseHostRule(entry.replace(/^\*?\./, ""));
  if (rule === undefined) return () => false;
  return (url) => {
    const isSubdomain = url.hostname.endsWith(`.${rule.hostname}`);
    return ruleAllows(isSubdomain ? { ...rule, hostname: url.hostname } : rule, url);
  };
};
