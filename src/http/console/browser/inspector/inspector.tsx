// The Responses view: the list of responses, beside the one that is selected.
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { EmptyState } from "../components.tsx";
import { useHashLocation } from "../hooks.ts";
import { Detail } from "./detail.tsx";
import { ResponseSidebar } from "./list.tsx";
import { parsePlace } from "./place.ts";

export function Inspector({ id }: { readonly id: string | undefined }): VNode {
  const place = parsePlace(id, useHashLocation().query);
  const [changes, setChanges] = useState(0);
  const onChange = () => setChanges((count) => count + 1);
  return (
    <div class={`inspector ${id === undefined ? "listing" : "reading"}`}>
      <ResponseSidebar place={place} changes={changes} />
      <div key={id} class="detail">
        {id === undefined
          ? (
            <EmptyState title="Choose a response">
              <p>See its rounds, its context, and what the model saw of each tool result.</p>
            </EmptyState>
          )
          : <Detail id={id} place={place} onChange={onChange} />}
      </div>
    </div>
  );
}
