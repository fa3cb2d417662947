import { describe } from "vitest";
import { storeContract } from "./contract.ts";
import { testCrashes } from "./crashes.ts";
import { sqliteUrl } from "./support.ts";

describe("memory", () => storeContract(() => "memory"));
describe("SQLite", () => storeContract(sqliteUrl));
testCrashes(sqliteUrl);
