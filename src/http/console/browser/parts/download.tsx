import type { VNode } from "preact";
import { useContext } from "preact/hooks";
import { ClientContext } from "../client.ts";
import { Failure } from "../components.tsx";
import { useAction } from "../lib/use_action.ts";
import { Icon } from "./icon.tsx";

/** A browser has begun to save a file long before this. */
const KEEP_URL_MILLIS = 60_000;

export const mediaPath = (id: string): string => `v1/media/${encodeURIComponent(id)}`;

const save = async (response: Response) => {
  const disposition = response.headers.get("content-disposition") ?? "";
  // With its own type, a tool's HTML or SVG could be opened as a page of this origin.
  const bytes = new Blob([await response.blob()], { type: "application/octet-stream" });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(bytes);
  link.download = /filename="(.*)"/.exec(disposition)?.[1] ?? "download";
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), KEEP_URL_MILLIS);
};

/** Not a link, since a link cannot carry the key. */
export function Download({ id }: { readonly id: string }): VNode {
  const client = useContext(ClientContext);
  const { run, busy, error } = useAction();
  const download = () => run(async () => save(await client.send(mediaPath(id))));
  return (
    <>
      <button type="button" class="quiet push" disabled={busy} onClick={download}>
        <Icon name="download" />
        <span>Download</span>
      </button>
      <Failure error={error} />
    </>
  );
}
