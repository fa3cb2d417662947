// Names the browser's tab.
import { useEffect } from "preact/hooks";
import { abbreviate } from "../../../domain/text.ts";

const MAX_LENGTH = 80;

/** The current view's name, and the name of what it shows, which is the more telling. */
const names: { view?: string; subject?: string } = {};

const useName = (kind: keyof typeof names, text: string | undefined): void =>
  useEffect(() => {
    if (!text) return;
    const set = (name: string | undefined) => {
      names[kind] = name;
      document.title = tabTitle(names.subject ?? names.view);
    };
    set(text);
    return () => {
      if (names[kind] === text) set(undefined);
    };
  }, [text]);

export const tabTitle = (name: string | undefined): string =>
  name === undefined ? "Sluice" : `${abbreviate(name, MAX_LENGTH)} · Sluice`;

/** Names the tab "`text` · Sluice" while the component is mounted. With no text it does nothing. */
export const useTitle = (text: string | undefined): void => useName("subject", text);

/** Names the tab whenever no `useTitle` does. */
export const useViewTitle = (text: string): void => useName("view", text);
