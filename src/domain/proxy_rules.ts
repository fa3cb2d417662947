import ipaddr from "ipaddr.js";
import { parseHostRule, ruleAllows } from "./config/host_rule.ts";
import { addressOf, isLoopback } from "./hosts.ts";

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
export const bypassing = (bypass: string): Rule => {
  const rules = [isThisMachine, ...bypass.split(/[\s,]+/).map(ruleOf)];
  return (url) => rules.some((rule) => rule(url));
};
