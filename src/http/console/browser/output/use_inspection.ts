import { useContext } from "preact/hooks";
import type { Inspection } from "../../contract.ts";
import { ClientContext, isNotFound } from "../client.ts";
import { type Loaded, useLoad, usePolling } from "../hooks.ts";
import { isRunning } from "./response.ts";

const POLL_MILLIS = 1000;

/** What the store has of a response, asked for again until the response has ended. */
export const useInspection = (id: string | undefined): Loaded<Inspection | undefined> => {
  const client = useContext(ClientContext);
  const loaded = useLoad(
    async (signal) =>
      id === undefined ? undefined : client.json<Inspection>(`console/responses/${id}`, { signal }),
    [id],
  );
  const running = loaded.value !== undefined && isRunning(loaded.value.response);
  usePolling(loaded, running && !isNotFound(loaded.error), POLL_MILLIS);
  return loaded;
};
