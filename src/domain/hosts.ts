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
