import { HttpServerResponse } from "@effect/platform";
import { stringifyJson } from "../../domain/json.ts";

/** Answers with JSON. Effect's own `json` would round the numbers that a client sent. */
export const jsonResponse = (
  body: unknown,
  options?: HttpServerResponse.Options.WithContentType,
): HttpServerResponse.HttpServerResponse =>
  HttpServerResponse.text(stringifyJson(body), { ...options, contentType: "application/json" });
