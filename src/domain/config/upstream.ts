import { Schema } from "effect";
import { HeaderRecord, HeaderValue, HttpUrl } from "../headers.ts";
import { Name } from "../responses/fields.ts";
import { Flag, named, optional, section, withDefault } from "./fields.ts";
import { Count, MiB, Size, wholeNumber } from "./quantities.ts";

const Images = Schema.Struct({
  maxEdge: withDefault(wholeNumber(256, 16_384), 2000, "An image's longest side, in pixels."),
  maxSize: withDefault(Size, 5 * MiB, "The size of one image."),
  maxCount: withDefault(wholeNumber(1, 1000), 20, "The images in one model call."),
  maxTotalSize: withDefault(Size, 16 * MiB, "The size of all images in one model call."),
  webp: withDefault(Flag, false, "Whether the server reads WebP."),
});

export const UpstreamConfig = Schema.Struct({
  url: HttpUrl.annotations({
    jsonSchema: { description: "The API's base URL, such as http://127.0.0.1:8000/v1." },
  }),
  api: withDefault(Schema.Literal("chat", "responses"), "chat", "The API that the server speaks."),
  apiKey: optional(Schema.Redacted(HeaderValue), "Sent as a bearer token."),
  headers: optional(Schema.Redacted(HeaderRecord), "More headers to send."),
  models: withDefault(
    Schema.Array(Name),
    ["*"],
    "The names that it serves. * stands for any text.",
  ),
  aliases: named(Name, "A requested name, and the server's own for it."),
  profile: optional(
    Schema.Literal("generic", "llama.cpp", "mistral", "kimi"),
    "The kind of server, if it is not to be detected.",
  ),
  contextWindow: optional(Count, "In tokens. By default it is found from the server."),
  vision: withDefault(Flag, true, "With false, the model gets a note in place of each image."),
  images: section(Images, "What images are fitted to before the model sees them."),
});
export type UpstreamConfig = typeof UpstreamConfig.Type;
