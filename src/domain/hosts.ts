// What a host's name or address says of where it is.
import ipaddr from "ipaddr.js";

/** A URL writes an IPv6 address in brackets. */
export const withoutBrackets = (host: string): string => host.replace(/^\[|\]$/g, "");

/** The address that a host is, unless it is a name. */
export const addressOf = (host: string): ipaddr.IPv4 | ipaddr.IPv6 | undefined => {
  const bare = withoutBrackets(host);
  return ipaddr.isValid(bare) ? ipaddr.process(bare) : undefined;
};

export const isLoopback = (host: string): boolean =>
  /(^|\.)localhost$/.test(host) || addressOf(host)?.range() === "loopback";

export const isPublicAddress = (address: string): boolean => {
  const parsed = ipaddr.process(address);
  // IPv6 outside 2000::/3 is not global, and some of it embeds an IPv4 address.
  return parsed.range() === "unicast" &&
    (parsed.kind() === "ipv4" || parsed.match(ipaddr.parseCIDR("2000::/3")));
};

/** One entry of `allowNet`. With no port it allows every port. */
export interface HostRule {
  /** Spelt as `URL` spells it, so that `0x7f.1` and `127.0.0.1` are the same host. */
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

export const ruleAllows = (rule: HostRule, url: URL): boolean =>
  rule.hostname === url.hostname && (rule.port === undefined || rule.port === portOf(url));

const portOf = (url: URL): number =>
  url.port === "" ? (url.protocol === "https:" ? 443 : 80) : Number(url.port);

type Rule = (url: URL) => boolean;

/** A proxy would take these for its own machine. */
const isThisMachine: Rule = ({ hostname }) =>
  isLoopback(hostname.replace(/\.$/, "")) || addressOf(hostname)?.range() === "unspecified";

const ruleOf = (entry: string): Rule => {
  if (entry === "*") return () => true;
  if (ipaddr.isValidCIDR(entry)) {
    const range = ipaddr.parseCIDR(entry);
    return (url) => {
      const address = addressOf(url.hostname);
      return address?.kind() === range[0].kind() && address.match(range);
    };
  }
  const rule = parseHostRule(entry.replace(/^\*?\./, ""));
  return (url) =>
    rule !== undefined &&
    ruleAllows(
      url.hostname.endsWith(`.${rule.hostname}`) ? { ...rule, hostname: url.hostname } : rule,
      url,
    );
};

/**
 * Whether a URL is reached without the proxy. `bypass` is written as `NO_PROXY` is. That is shared
 * with other programs, so an entry that means nothing here is passed over.
 */
export const parseProxyBypass = (bypass: string): Rule => {
  const rules = [isThisMachine, ...bypass.split(/[\s,]+/).map(ruleOf)];
  return (url) => rules.some((rule) => rule(url));
};
