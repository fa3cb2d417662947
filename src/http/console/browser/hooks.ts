// Hooks that several views share.
import { useCallback, useContext, useEffect, useMemo, useState } from "preact/hooks";
import { ClientContext, toError } from "./client.ts";

export interface Loaded<A> {
  /** Kept during a reload, even one that fails, and cleared when the inputs change. */
  readonly value?: A;
  readonly error?: Error;
  readonly loading: boolean;
  readonly reload: () => void;
}

interface LoadResult<A> extends Pick<Loaded<A>, "value" | "error"> {
  readonly inputsKey: symbol;
  readonly attempt: number;
}

/** Loads a value whenever `inputs` change. A load that is no longer wanted is aborted. */
export const useLoad = <A>(
  load: (signal: AbortSignal) => Promise<A | undefined>,
  inputs: ReadonlyArray<unknown>,
): Loaded<A> => {
  const inputsKey = useMemo(() => Symbol(), inputs);
  const [attempt, setAttempt] = useState(0);
  const [latest, setLatest] = useState<LoadResult<A>>();
  const current = latest?.inputsKey === inputsKey ? latest : undefined;

  useEffect(() => {
    const abort = new AbortController();
    const settle = (result: Pick<Loaded<A>, "value" | "error">) => {
      if (!abort.signal.aborted) setLatest({ inputsKey, attempt, ...result });
    };
    load(abort.signal).then(
      (value) => settle({ value }),
      (cause: unknown) => settle({ value: current?.value, error: toError(cause) }),
    );
    return () => abort.abort();
  }, [inputsKey, attempt]);

  return {
    value: current?.value,
    error: current?.error,
    loading: current?.attempt !== attempt,
    reload: useCallback(() => setAttempt((count) => count + 1), []),
  };
};

/** Loads JSON from the gateway whenever `path` changes. With no path it loads nothing. */
export const useJson = <A>(path: string | undefined, method?: "POST"): Loaded<A> => {
  const client = useContext(ClientContext);
  return useLoad(
    async (signal) => path === undefined ? undefined : client.json<A>(path, { method, signal }),
    [path],
  );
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

interface Action {
  readonly run: (work: () => Promise<unknown>) => void;
  readonly busy: boolean;
  readonly error?: Error;
}

/** Runs work that the user starts, and tracks whether it is busy or has failed. */
export const useAction = (): Action => {
  const [state, setState] = useState<Omit<Action, "run">>({ busy: false });
  const run: Action["run"] = (work) => {
    setState({ busy: true });
    work().then(
      () => setState({ busy: false }),
      (cause: unknown) => setState({ busy: false, error: toError(cause) }),
    );
  };
  return { ...state, run };
};

/** A browser throws if its storage is full, or if it is set to refuse storage. */
export const tryStorage = <A>(work: () => A): A | undefined => {
  try {
    return work();
  } catch {
    return undefined;
  }
};

/** State that is saved in the browser's storage. Setting it to an empty string removes it. */
export const useStorage = (
  storage: "localStorage" | "sessionStorage",
  name: string,
): readonly [string, (value: string) => void] => {
  const [value, setValue] = useState(() => tryStorage(() => window[storage].getItem(name)) ?? "");
  const store = (next: string) => {
    tryStorage(() =>
      next === "" ? window[storage].removeItem(name) : window[storage].setItem(name, next)
    );
    setValue(next);
  };
  return [value, store];
};

interface HashLocation {
  readonly view: "playground" | "responses" | "status";
  /** The response that is being inspected, or continued in the playground. */
  readonly id?: string;
  /** What follows a `?`. */
  readonly query?: string;
}

export const responseHref = (id: string): string => `#/responses/${id}`;

const parseHash = (hash: string): HashLocation => {
  const [, view, id, query] = /^#\/(\w+)(?:\/(\w+))?(?:\?(.*))?/.exec(hash) ?? [];
  return view === "responses" || view === "status" || view === "playground"
    ? { view, id, query }
    : { view: "playground" };
};

export const useHashLocation = (): HashLocation => {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const update = () => setHash(location.hash);
    addEventListener("hashchange", update);
    update();
    return () => removeEventListener("hashchange", update);
  }, []);
  return parseHash(hash);
};
