import { createRequire } from "node:module";
import { asObject, asString } from "../domain/json.ts";

/** The version in package.json, which is at the same relative path from `src` and `dist`. */
export const VERSION: string = asString(
  asObject(createRequire(import.meta.url)("../../package.json")).version,
);
