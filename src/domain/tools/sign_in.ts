// The command that signs in to an MCP server, as errors give it.

/** With no tenant, the sign-in is for all of them. */
export const loginCommand = (label: string, tenant?: string): string =>
  ["sluice", "login", label, ...tenant === undefined ? [] : ["--tenant", tenant]]
    .map(quoteForShell).join(" ");

const quoteForShell = (word: string): string =>
  /^[\w@%+:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;

/** The sentence that ends an error which a sign-in would mend. */
export const loginRequest = (label: string, tenant?: string): string =>
  `Run: ${loginCommand(label, tenant)}`;

/** Whether an error's message ends by asking for a sign-in. */
export const asksForLogin = (message: string): boolean => message.includes(". Run: sluice login ");

/** The end of such a message, which gives the command and quotes nothing of the server's. */
export const loginRequestIn = (message: string): string =>
  message.slice(message.lastIndexOf("Run: sluice login "));
