import { Chunk, Effect, Layer, Logger, Stream } from "effect";
import { Gateway } from "../../src/mod.ts";
import { memoryMcpLayer, memorySpoolLayer, ScriptedUpstream } from "../../src/testing/mod.ts";

/** Every service as a test layer: no socket, process or file. */
export const testLayer = ({ script = [], servers = {}, config = {}, ...options } = {}) =>
  Gateway.layer(config, {
    services: Layer.mergeAll(
      ScriptedUpstream.layer(script),
      memoryMcpLayer(servers),
      memorySpoolLayer(),
    ),
    ...options,
  }).pipe(Layer.provideMerge(Logger.remove(Logger.defaultLogger)));

export const collect = (stream) => Effect.map(Stream.runCollect(stream), Chunk.toArray);

/** Runs events through a stage, one in each chunk, and collects its output. */
export const through = (stage, events) =>
  collect(stage(Stream.fromChunks(...events.map((event) => Chunk.of(event)))));

/** Summarises each event as its tag and index, such as "Open 0". */
export const outline = (events) => events.map(({ _tag, index }) => `${_tag} ${index ?? ""}`.trim());

export const COMPLETED = { _tag: "Completed" };

export const message = (text = "") => ({
  _tag: "Message",
  role: "assistant",
  parts: text ? [{ _tag: "Text", text }] : [],
});

export const call = (name, args = "{}", callId = "") => ({
  _tag: "Call",
  callId,
  name,
  arguments: args,
});

/** The events of one whole message or call. */
export const itemEvents = (index, item) => {
  const isCall = item._tag === "Call";
  return [
    { _tag: "Open", index, item: isCall ? { ...item, arguments: "" } : message() },
    {
      _tag: "Delta",
      index,
      channel: isCall ? "arguments" : "text",
      part: 0,
      text: isCall ? item.arguments : item.parts[0].text,
    },
    { _tag: "Close", index, item, complete: true },
  ];
};

/** A call to one of a round's gateway tools, as `intercept` would emit it. */
export const gatewayCall = (round, index, name, args = "{}") => ({
  index,
  tool: round.tools.offered.find(({ definition }) => definition.name === name).gateway,
  call: call(name, args, `call_${index}`),
});
