import { describe } from "vitest";
import { sqliteUrl } from "../store/support.ts";
import { keyedRetries } from "./keyed.ts";
import { keylessRetries } from "./keyless.ts";

describe("with a key", () => keyedRetries(sqliteUrl));
describe("with no key", () => keylessRetries(sqliteUrl));
