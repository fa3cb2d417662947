// Follows a background response, and goes on from its last event when the connection drops.
import { useContext, useEffect, useState } from "preact/hooks";
import type { ResponseEvent } from "../../../../domain/responses/events.ts";
import type { ResponseObject } from "../../../../domain/responses/response.ts";
import { ClientContext, isNotFound, isUnauthorized, toError } from "../client.ts";
import { followResponse, isRunning } from "../output/response.ts";

const FIRST_RETRY_MILLIS = 250;
const LAST_RETRY_MILLIS = 4000;

interface Live {
  /** The response as far as its events have come. */
  readonly response?: ResponseObject;
  readonly isReconnecting: boolean;
}

export const useLiveResponse = (id: string | undefined): Live => {
  const client = useContext(ClientContext);
  const [response, setResponse] = useState<ResponseObject>();
  const [isReconnecting, setReconnecting] = useState(false);
  useEffect(() => {
    if (id === undefined) return;
    const abort = new AbortController();
    const { signal } = abort;
    const connect = (after: number) =>
      client.events(`v1/responses/${id}?stream=true&starting_after=${after}`, { signal });
    // If the events stop for good, what has come stays, and polling tells why.
    followResponse(resuming(connect, signal, setReconnecting), setResponse).catch(() => undefined);
    return () => abort.abort();
  }, [id]);
  return { response, isReconnecting: id !== undefined && isReconnecting };
};

/** Gives each event once, over as many connections as it takes. */
async function* resuming(
  connect: (after: number) => AsyncIterable<ResponseEvent>,
  signal: AbortSignal,
  onReconnecting: (isReconnecting: boolean) => void,
): AsyncIterable<ResponseEvent> {
  let after = -1;
  let delay = FIRST_RETRY_MILLIS;
  while (!signal.aborted) {
    // A quiet model sends no event that would show that the connection is back.
    const settled = setTimeout(() => onReconnecting(false), LAST_RETRY_MILLIS);
    try {
      for await (const event of connect(after)) {
        // A keepalive has no number, and nor has an error in reading the store.
        if (typeof event.sequence_number !== "number") continue;
        [after, delay] = [event.sequence_number, FIRST_RETRY_MILLIS];
        onReconnecting(false);
        yield event;
        if ("response" in event && !isRunning(event.response)) return;
      }
    } catch (cause) {
      if (isNotFound(toError(cause)) || isUnauthorized(toError(cause))) throw cause;
    } finally {
      clearTimeout(settled);
    }
    onReconnecting(true);
    await new Promise((resolve) => setTimeout(resolve, delay));
    delay = Math.min(delay * 2, LAST_RETRY_MILLIS);
  }
}
