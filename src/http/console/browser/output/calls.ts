// Reads the items that stand for tool calls, of whatever type.
import type { CallReport } from "../../../../domain/conversation/round_report.ts";
import type { Exchange } from "../../../../domain/conversation/sealed.ts";
import { asArray, asObject, asString } from "../../../../domain/json.ts";
import type { OutputItem } from "../../../../domain/responses/items.ts";
import type { Inspection } from "../../contract.ts";

/** What the store knows of a call beyond its item. */
export interface CallRecord {
  readonly exchange?: Exchange;
  readonly report?: CallReport;
}

export const recordOf = (inspection: Inspection | undefined, id: string): CallRecord => ({
  exchange: inspection?.exchanges.find((exchange) => exchange.id === id),
  report: inspection?.rounds.flatMap(({ calls }) => calls).find((call) => call.id === id),
});

export const nameOfCall = (item: OutputItem): string => {
  const { server_label, name } = asObject(item);
  return [asString(server_label), asString(name) || item.type.replace(/_call$/, "")]
    .filter(Boolean).join(" / ");
};

/** Each built-in tool has its own field for what it was asked. */
export const argumentsOfCall = (item: OutputItem): string => {
  const { arguments: args, input, code, revised_prompt, queries, action } = asObject(item);
  const given = args ?? input ?? code ?? revised_prompt ?? queries ?? action ?? "";
  return typeof given === "string" ? given : JSON.stringify(given);
};

/** What the client was told of the result. */
export const outputOfCall = (item: OutputItem): string => {
  const { output, error } = asObject(item);
  const { message, content } = asObject(error);
  return [output, message, asObject(asArray(content)[0]).text].map(asString).find(Boolean) ?? "";
};

export const generatedImageOf = (item: OutputItem): string | undefined => {
  if (item.type !== "image_generation_call" || asString(item.result) === "") return undefined;
  return `data:image/${asString(item.output_format) || "png"};base64,${asString(item.result)}`;
};
