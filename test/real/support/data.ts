import { readFileSync } from "node:fs";
import { join } from "node:path";
import { assert } from "vitest";

const root = process.env.SLUICE_TEST_DATA;
assert(root, "Set SLUICE_TEST_DATA to the folder that holds recordings/ and tools/");

export const dataPath = (...path) => join(root, ...path);

export const recordedText = (name) => readFileSync(dataPath("recordings", name), "utf8");

export const isStream = (name) => name.endsWith(".jsonl");

/** A recorded stream holds one event a line. */
export const recordedLines = (name) => recordedText(name).split("\n").filter(Boolean);

/** The events of a recorded stream, or a blocking body as the only element. */
export const recorded = (name) =>
  (isStream(name) ? recordedLines(name) : [recordedText(name)]).map((json) => JSON.parse(json));
