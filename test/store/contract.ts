import { describe } from "vitest";
import { answerContract } from "./contract/answers.ts";
import { approvalContract } from "./contract/approvals.ts";
import { cachedKeyContract } from "./contract/cached_keys.ts";
import { conversationContract } from "./contract/conversations.ts";
import { credentialContract } from "./contract/credentials.ts";
import { fileContract } from "./contract/files.ts";
import { gatewayContract } from "./contract/gateway.ts";
import { largeValueContract } from "./contract/large_values.ts";
import { responseContract } from "./contract/responses.ts";
import { retentionContract } from "./contract/retention.ts";
import { usageContract } from "./contract/usage.ts";
import { openDatabase } from "./support.ts";

/** What every store must do. `newUrl` gives the URL of an empty one. */
export function storeContract(newUrl) {
  async function open(settings) {
    const url = await newUrl();
    const database = await openDatabase(url);
    const opened = await database.openStore(settings);
    return { url, ...database, ...opened, store: opened.forTenant("alice") };
  }
  describe("responses", () => responseContract(open));
  describe("conversations", () => conversationContract(open));
  describe("cached keys", () => cachedKeyContract(open));
  describe("approvals", () => approvalContract(open));
  describe("files", () => fileContract(open));
  describe("large values", () => largeValueContract(open));
  describe("answers", () => answerContract(open));
  describe("credentials", () => credentialContract(open));
  describe("usage", () => usageContract(open));
  describe("retention and format", () => retentionContract(open));
  describe("under a gateway", () => gatewayContract(open));
}
