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
