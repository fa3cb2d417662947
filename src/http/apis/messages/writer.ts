// Turns the events of a response into those of a message.
import { isReasoningWithoutText } from "../../../domain/conversation/sealed.ts";
import { newId, newIdStem, newThread } from "../../../domain/ids.ts";
import type { JsonObject } from "../../../domain/json.ts";
import type { ResponseEvent } from "../../../domain/responses/events.ts";
import type { OutputItem } from "../../../domain/responses/items.ts";
import type { ResponseObject } from "../../../domain/responses/response.ts";
import {
  BlockQueue,
  signatureDelta,
  streamed,
  type StreamedBlock,
  THINKING,
  thinkingDelta,
} from "./blocks.ts";
import { type CarriedItem, toolUseId, withPrefix } from "./carried.ts";
import {
  type Block,
  mcpBlocks,
  messageDelta,
  type MessageEvent,
  messageStart,
  webSearchBlocks,
} from "./message.ts";
import { type DeclaredSearch, searchBlocks } from "./tool_search.ts";

/** What a client is to be shown. */
export interface View {
  readonly model: string;
  /** Whether reasoning comes as thinking blocks, as those without their text, or not at all. */
  readonly thinking: "shown" | "signed" | "hidden";
  readonly forClaudeCode: boolean;
  /** Whether it can read the blocks for this MCP server's calls. */
  readonly showsServer: (label: string) => boolean;
  readonly toolSearch?: DeclaredSearch;
}

type Reasoning = Extract<OutputItem, { type: "reasoning" }>;

export class MessageWriter {
  /** Set if the response has failed, in which case the message has no end. */
  hasFailed = false;
  /** The model that serves the response, as far as its events have told. It may be a fallback. */
  model: string;

  readonly #view: View;
  readonly #events: Array<MessageEvent> = [];
  readonly #queue: BlockQueue;
  /** The blocks that are being written, by the `output_index` of their items. */
  readonly #blocks = new Map<number, StreamedBlock>();
  /** The kind of reasoning that each thinking block shows, and the part that it has reached. */
  readonly #shown = new Map<number, { kind: "content" | "summary"; part: number }>();
  /**
   * Claude Code goes on from any call that it has, even if the stream then breaks off. So where
   * servers have tools too, its calls come last, after the results that it must not go on without.
   */
  #heldCalls: Array<StreamedBlock> | undefined;
  /** The searches for tools that await their output, oldest first. The two have no id in common. */
  readonly #searches: Array<JsonObject> = [];
  #id: string | undefined;
  #hasStarted = false;

  constructor(view: View) {
    this.#view = view;
    this.model = view.model;
    this.#queue = new BlockQueue((event) => this.#events.push(event), view.thinking !== "hidden");
  }

  read(batch: ReadonlyArray<ResponseEvent>): ReadonlyArray<MessageEvent> {
    for (const event of batch) this.#read(event);
    this.#queue.flush();
    return this.#take();
  }

  /** The events that break a silence. They start the message if nothing else has. */
  keepalive(): ReadonlyArray<MessageEvent> {
    this.#events.push({ type: "ping" });
    // Claude Code gives up on a stream that has only pings.
    if (this.#view.forClaudeCode) this.#queue.sendEmptyDelta();
    return this.#take();
  }

  /** The message starts only with its first block, so that a failure before then is a status. */
  #take(): ReadonlyArray<MessageEvent> {
    const events = this.#events.splice(0);
    if (this.#hasStarted || events.length === 0) return events;
    this.#hasStarted = true;
    const id = this.#id ?? newId("msg", newIdStem(newThread()));
    return [messageStart(id, this.model), ...events];
  }

  #read(event: ResponseEvent): void {
    switch (event.type) {
      case "response.output_text.delta":
      case "response.refusal.delta":
        this.#append(event, TEXT, { type: "text_delta", text: event.delta });
        break;
      case "response.reasoning_text.delta":
        this.#think(event, "content", 0);
        break;
      case "response.reasoning_summary_text.delta":
        this.#think(event, "summary", event.summary_index);
        break;
      case "response.function_call_arguments.delta":
        this.#blocks.get(event.output_index)?.deltas
          .push({ type: "input_json_delta", partial_json: event.delta });
        break;
      case "response.output_item.added":
        this.#add(event.item, event.output_index);
        break;
      case "response.output_item.done":
        this.#finish(event.item, event.output_index);
        break;
      case "response.created":
        this.#id = withPrefix("msg", event.response.id);
        this.model = event.response.model;
        break;
      case "response.completed":
      case "response.incomplete":
        this.model = event.response.model;
        this.#end(event.response);
        break;
      case "response.failed":
        this.hasFailed = true;
        break;
      default:
        break;
    }
  }

  #add(item: OutputItem, index: number): void {
    if (item.type === "mcp_list_tools" && this.#view.forClaudeCode) this.#heldCalls ??= [];
    if (item.type !== "function_call") return;
    const id = toolUseId(item.id, item.call_id);
    const block = streamed({ type: "tool_use", id, name: item.name, input: {} });
    this.#blocks.set(index, block);
    if (this.#heldCalls) this.#heldCalls.push(block);
    else this.#queue.add(block);
  }

  /** Text and thinking begin with their first delta, since an item may turn out to have none. */
  #append({ output_index: index }: { output_index: number }, start: Block, delta?: Block): void {
    let block = this.#blocks.get(index);
    if (block === undefined) {
      this.#blocks.set(index, block = streamed(start));
      this.#queue.add(block);
    }
    if (delta) block.deltas.push(delta);
  }

  #think(
    event: { output_index: number; delta: string },
    kind: "content" | "summary",
    part: number,
  ): void {
    if (this.#view.thinking === "signed") this.#append(event, THINKING);
    if (this.#view.thinking !== "shown") return;
    const shown = this.#shown.get(event.output_index) ?? { kind, part };
    if (shown.kind !== kind) return;
    this.#shown.set(event.output_index, { kind, part });
    this.#append(event, THINKING, thinkingDelta((shown.part === part ? "" : "\n\n") + event.delta));
  }

  #finish(item: OutputItem, index: number): void {
    const block = this.#blocks.get(index);
    this.#blocks.delete(index);
    if (item.type === "reasoning") {
      const carried = toCarried(item, this.#shown.get(index)?.kind === "content");
      if (block) block.deltas.push(signatureDelta([carried]));
      else if (carried.seal || !isReasoningWithoutText(item)) this.#queue.add({ hidden: carried });
    } else if (item.type === "mcp_call" && this.#view.showsServer(item.server_label)) {
      this.#queue.add({ blocks: mcpBlocks(item) });
    } else if (item.type === "web_search_call") {
      this.#queue.add({ blocks: webSearchBlocks(item) });
    } else if (this.#view.toolSearch) this.#showSearch(item, this.#view.toolSearch);
    if (block) block.isDone = true;
  }

  #showSearch(item: JsonObject, search: DeclaredSearch): void {
    if (item.type === "tool_search_output") {
      const call = this.#searches.shift();
      if (call) this.#queue.add({ blocks: searchBlocks(search, call, item) });
    } else if (item.type === "tool_search_call") {
      if (item.status === "completed") this.#searches.push(item);
      else this.#queue.add({ blocks: searchBlocks(search, item) });
    }
  }

  #end(response: ResponseObject): void {
    // A plain answer is only its text. Models need back the reasoning that led to a call.
    const isPlain = response.output.every((item) =>
      item.type === "reasoning" ? !isReasoningWithoutText(item) : item.type !== "function_call"
    );
    for (const call of this.#heldCalls ?? []) this.#queue.add(call);
    this.#queue.end(!isPlain);
    this.#events.push(messageDelta(response), { type: "message_stop" });
  }
}

const TEXT: Block = { type: "text", text: "" };

const toCarried = (item: Reasoning, showsContent: boolean): CarriedItem => ({
  content: showsContent ? undefined : item.content.map(({ text }) => text),
  summary: item.summary.map(({ text }) => text),
  seal: item.encrypted_content,
});
