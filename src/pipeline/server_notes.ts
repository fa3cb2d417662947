// Works out what a round's system prompt says of the request's MCP servers.
import { Either } from "effect";
import { fixedTokens } from "../domain/conversation/plan_cut.ts";
import type { ContextWindow } from "../domain/conversation/tokens.ts";
import type { ToolChoice } from "../domain/responses/tools.ts";
import type { Listing } from "../domain/tools/mcp_server.ts";
import { offeredTokens } from "../domain/tools/search/deferral.ts";
import { type ServerNotes, writeServerNotes } from "../domain/tools/server_notes.ts";
import { applyChoice } from "../domain/tools/tool_choice.ts";
import { searchToolIn, type Toolset } from "../domain/tools/toolset.ts";
import type { RoundState } from "./events.ts";

/** Nothing is said of a server whose tools the request's `tool_choice` rules out. */
export const serverNotesOf = (
  listings: ReadonlyArray<Listing>,
  all: Toolset,
  choice: ToolChoice | null | undefined,
): ServerNotes | undefined => {
  const noteworthy = listings.filter(({ binding, server, failure }) =>
    !binding.builtinsOnly && (failure !== undefined || server?.instructions.trim())
  );
  if (noteworthy.length === 0 || choice === "none") return undefined;
  // As after a forced call, so that the first round has the same notes as the later ones.
  const allowed = applyChoice(all, choice, true);
  const offered = Either.isRight(allowed) ? allowed.right.offered : [];
  const labels = new Set(offered.map(({ gateway }) => gateway?.use ? undefined : gateway?.label));
  const only = typeof choice === "object" && choice?.type === "allowed_tools"
    ? new Set(choice.tools?.map(({ server_label }) => server_label))
    : undefined;
  return {
    instructions: noteworthy.flatMap(({ binding: { label }, server }) =>
      server && labels.has(label) ? [{ label, text: server.instructions.trim() }] : []
    ),
    unavailable: noteworthy.flatMap(({ binding: { label }, failure }) =>
      failure !== undefined && (only?.has(label) ?? true) ? [label] : []
    ),
  };
};

/** The notes as text, within what the window has left beside the tools that are shown. */
export const fitServerNotes = (
  notes: ServerNotes,
  tools: Toolset,
  { context }: RoundState,
  contextWindow: ContextWindow,
): string => {
  const { window = Infinity, scale } = contextWindow;
  return writeServerNotes(notes, {
    contextWindow,
    room: window / scale - fixedTokens(context) - offeredTokens(tools.offered),
    search: searchToolIn(tools)?.definition.name,
  });
};
