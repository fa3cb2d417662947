import { useCallback, useEffect, useMemo, useState } from "preact/hooks";
import { toError } from "./client.ts";

export interface Loaded<A> {
  /** It outlasts a reload, even one that fails, but not a change of inputs. */
  readonly value?: A;
  readonly error?: Error;
  readonly loading: boolean;
  readonly reload: () => void;
}

interface Outcome<A> extends Pick<Loaded<A>, "value" | "error"> {
  readonly subject: symbol;
  readonly attempt: number;
}

/** Loads a value whenever `inputs` change. A load that is no longer wanted is aborted. */
export const useLoad = <A>(
  load: (signal: AbortSignal) => Promise<A>,
  inputs: ReadonlyArray<unknown>,
): Loaded<A> => {
  const subject = useMemo(() => Symbol(), inputs);
  const [attempt, setAttempt] = useState(0);
  const [latest, setLatest] = useState<Outcome<A>>();
  const outcome = latest?.subject === subject ? latest : undefined;

  useEffect(() => {
    const abort = new AbortController();
    const settle = (result: Pick<Loaded<A>, "value" | "error">) => {
      if (!abort.signal.aborted) setLatest({ subject, attempt, ...result });
    };
    load(abort.signal).then(
      (value) => settle({ value }),
      (cause: unknown) => settle({ value: outcome?.value, error: toError(cause) }),
    );
    return () => abort.abort();
  }, [subject, attempt]);

  return {
    value: outcome?.value,
    error: outcome?.error,
    loading: outcome?.attempt !== attempt,
    reload: useCallback(() => setAttempt((count) => count + 1), []),
  };
};

/** Reloads `millis` after each load has ended, for as long as `active` holds. */
export const usePolling = (
  { loading, reload }: Loaded<unknown>,
  active: boolean,
  millis: number,
): void =>
  useEffect(() => {
    if (!active || loading) return;
    const timer = setTimeout(reload, millis);
    return () => clearTimeout(timer);
  }, [active, loading]);
