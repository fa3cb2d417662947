import { createHash } from "node:crypto";
import { SLICE, type Sliced } from "./image_format.ts";

/** Like `digest`, for media so large that other streams would notice the pause. */
export function* digestInSlices(bytes: Uint8Array): Sliced<string> {
  const hash = createHash("sha256");
  for (let at = 0; at < bytes.length; at += SLICE) {
    if (at > 0) yield;
    hash.update(bytes.subarray(at, at + SLICE));
  }
  return hash.digest("hex");
}
