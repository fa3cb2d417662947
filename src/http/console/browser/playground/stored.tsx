// Opens a stored response as a conversation, and shows the turns that came before it.
import type { VNode } from "preact";
import { useContext, useLayoutEffect, useMemo, useState } from "preact/hooks";
import { asObjects, asString, type JsonObject } from "../../../../domain/json.ts";
import type { OutputItem } from "../../../../domain/responses/items.ts";
import type { ResponseObject } from "../../../../domain/responses/response.ts";
import type { InputPage } from "../../contract/responses.ts";
import type { Setup } from "../../contract/status.ts";
import { ClientContext, isNotFound } from "../client.ts";
import { CollapsedJson, Collapsible, Loading, Notice, TextBlock } from "../components.tsx";
import { useJson, useLoad } from "../hooks.ts";
import { Output } from "../output/output.tsx";
import type { Chat, ChatOrigin } from "./chat.ts";
import { copySettings } from "./chat_settings.ts";
import { type Attachment, EMPTY_MESSAGE, lostFiles, type Message } from "./request.ts";
import { type Session, switchTo } from "./session.ts";
import { Said } from "./turn.tsx";

const textOf = ({ content }: JsonObject): string =>
  asObjects(content).map(({ text }) => asString(text)).filter(Boolean).join("\n");

const fileOf = ({ type, image_url, filename, file_data, file_id }: JsonObject): Attachment => {
  const [kind, url] = type === "input_image"
    ? ["image", asString(image_url)] as const
    : ["document", asString(file_data)] as const;
  return { kind, name: asString(filename) || asString(file_id) || kind, url: url || undefined };
};

const messageOf = (item: JsonObject): Message => ({
  text: textOf(item),
  files: asObjects(item.content).filter(({ text }) => text === undefined).map(fileOf),
});

/** `items` are the last two of the response's input, the newest first. */
const open =
  (response: ResponseObject, items: ReadonlyArray<JsonObject>, setup: Setup) =>
  (session: Session): Session => {
    const { id } = response;
    const endsInIt = ({ turns }: Chat) => turns.findLast((turn) => turn.id)?.id === id;
    if (endsInIt(session.chat)) return session;
    const known = session.earlier.find(endsInIt);
    if (known) return switchTo(known, "You are continuing a stored response.")(session);

    const [last, before] = items;
    const said = last?.role === "user" ? last : undefined;
    const message = said ? messageOf(said) : EMPTY_MESSAGE;
    const previous = response.previous_response_id ?? undefined;
    const followsAnswer = previous !== undefined && before?.role === "assistant";
    const isWhole = said !== undefined && (before === undefined || followsAnswer) &&
      lostFiles(message).length === 0;
    const key = session.nextKey;
    const turn = { key, id, previous, message, response, opened: { isWhole } };
    const { settings, notes } = copySettings(response, session.chat.settings, setup);
    const chat: Chat = {
      turns: [{ ...turn, answers: {}, approvals: {} }],
      settings,
      origin: { id, previous, messageId: said && asString(said.id), title: message.text.trim() },
    };
    const lines = ["You are continuing a stored response, with its settings.", ...notes];
    return switchTo(chat, ...lines)({ ...session, nextKey: key + 1 });
  };

interface OpeningProps {
  readonly id: string;
  readonly setup: Setup;
  readonly onOpen: (change: (session: Session) => Session) => void;
}

/** Opens the response that the address names, and then takes it out of the address. */
export function Opening({ id, setup, onOpen }: OpeningProps): VNode {
  const client = useContext(ClientContext);
  const { value, error, reload } = useLoad((signal) =>
    Promise.all([
      client.json<ResponseObject>(`v1/responses/${id}`, { signal }),
      client.json<InputPage>(`v1/responses/${id}/input_items?limit=2`, { signal }),
    ]), [id]);
  useLayoutEffect(() => {
    if (value === undefined) return;
    onOpen(open(value[0], value[1].data, setup));
    location.replace("#/playground");
  }, [value]);
  if (!isNotFound(error)) return <Loading error={error} onRetry={reload} />;
  return (
    <Notice tone="bad">
      <span>
        That response cannot be continued, because Sluice does not store it. It may have been
        deleted, or made with <code>store: false</code>. Choose another under{" "}
        <a href="#/responses">Responses</a>.
      </span>
    </Notice>
  );
}

/** The input of the response that was opened, without the message that its own turn shows. */
export function EarlierTurns(
  { origin: { id, messageId } }: { readonly origin: ChatOrigin },
): VNode {
  return (
    <section class="earlier stack" aria-label="Earlier turns">
      <EarlierPage key={id} id={id} after={messageId} />
    </section>
  );
}

function EarlierPage({ id, after }: { id: string; after: string | undefined }): VNode | null {
  const [showsMore, setShowsMore] = useState(false);
  const query = after === undefined ? "" : `&after=${encodeURIComponent(after)}`;
  const path = `v1/responses/${id}/input_items?limit=100${query}`;
  const { value, error, reload } = useJson<InputPage>(path);
  if (isNotFound(error)) return null;
  if (value === undefined) return <Loading error={error} onRetry={reload} />;
  const showMore = ({ currentTarget }: { currentTarget: HTMLElement }) => {
    currentTarget.closest<HTMLElement>(".transcript")?.focus();
    setShowsMore(true);
  };
  return (
    <>
      {showsMore
        ? <EarlierPage id={id} after={value.last_id ?? undefined} />
        : value.has_more && <button type="button" onClick={showMore}>Show earlier turns</button>}
      {value.data.toReversed().map((item, i) => <EarlierItem key={i} item={item} />)}
    </>
  );
}

function EarlierItem({ item }: { readonly item: JsonObject }): VNode | null {
  const answer = useMemo(() => {
    const output = asOutput(item);
    return output &&
      { status: "completed", output: [output], error: null, incomplete_details: null } as const;
  }, [item]);
  if (answer) return <Output response={answer} />;
  if (item.role === "user") return <Said message={messageOf(item)} />;
  if (item.type === "mcp_approval_response") {
    return <p class="hint">The call was {item.approve ? "approved" : "denied"}.</p>;
  }
  if (item.type !== "message") return <CollapsedJson title={asString(item.type)} value={item} />;
  return (
    <Collapsible title={`A ${asString(item.role)} message`}>
      {() => <TextBlock text={textOf(item)} />}
    </Collapsible>
  );
}

/** An item that the model made. A client that sends one back may leave out most of its fields. */
const asOutput = (item: JsonObject): OutputItem | undefined => {
  const isModels = item.role === "assistant" ||
    /^(reasoning|compaction|mcp_list_tools|mcp_approval_request)$|_call$/.test(asString(item.type));
  if (!isModels) return undefined;
  const parts = (list: unknown) =>
    asObjects(list).map(({ text, refusal }) => ({ text: asString(text ?? refusal) }));
  return {
    ...item,
    content: parts(item.content),
    summary: parts(item.summary),
    tools: asObjects(item.tools),
    ...item.type === "mcp_approval_request" && { arguments: asString(item.arguments) },
  } as unknown as OutputItem;
};
