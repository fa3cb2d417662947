import type { VNode } from "preact";
import type { Origin } from "../../contract/responses.ts";
import { Badge } from "../components.tsx";

const APIS = { chat: "Chat", messages: "Messages", websocket: "WebSocket" } as const;

/** How a response differs from a stored one that came through the Responses API. */
export function Marks({ api, background, unstored }: Origin & { background: boolean }): VNode {
  return (
    <>
      {api && <Badge>{APIS[api]}</Badge>}
      {background && <Badge>Background</Badge>}
      {unstored && <Badge>Not stored</Badge>}
    </>
  );
}
