import { createRequire } from "node:module";
import { asObject, asString } from "../domain/json.ts";

export const VERSION: string = asString(
  asObject(createRequire(import.meta.url)("../../package.json")).version,
);
