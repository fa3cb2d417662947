import { useState } from "preact/hooks";
import { toError } from "../client.ts";

interface Action {
  readonly run: (work: () => Promise<unknown>) => void;
  readonly busy: boolean;
  readonly error?: Error;
}

/** Work that the user asks for, and how it is going. */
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
