import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { Empty } from "../components.tsx";
import { Detail } from "./detail.tsx";
import { ResponseListView } from "./list.tsx";

export function Inspector({ id }: { readonly id: string | undefined }): VNode {
  const [changes, setChanges] = useState(0);
  return (
    <div class={`inspector ${id === undefined ? "listing" : "reading"}`}>
      <ResponseListView selected={id} changes={changes} />
      <div class="detail">
        {id === undefined
          ? (
            <Empty title="Choose a response">
              <p>See its rounds, its context, and what the model saw of each tool result.</p>
            </Empty>
          )
          : <Detail key={id} id={id} onChange={() => setChanges(changes + 1)} />}
      </div>
    </div>
  );
}
