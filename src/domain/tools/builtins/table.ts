// The built-in tools that an MCP tool can serve.
import type { Builtin } from "./builtin.ts";
import { codeInterpreter } from "./code_interpreter.ts";
import { imageGeneration } from "./image_generation.ts";
import { fileSearch, webSearch } from "./search.ts";

/** The config, the stages and the replay of items all read this table. */
export const BUILTINS: ReadonlyArray<Builtin> = [
  imageGeneration,
  webSearch,
  fileSearch,
  codeInterpreter,
];
