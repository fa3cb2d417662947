import { useEffect, useState } from "preact/hooks";

interface Route {
  readonly view: "playground" | "responses" | "status";
  /** The response that is being inspected. */
  readonly id?: string;
}

export const responseLink = (id: string): string => `#/responses/${id}`;

const routeOf = (hash: string): Route => {
  const [, view, id] = /^#\/(\w+)(?:\/(\w+))?/.exec(hash) ?? [];
  return view === "responses" || view === "status" ? { view, id } : { view: "playground" };
};

export const useRoute = (): Route => {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const follow = () => setHash(location.hash);
    addEventListener("hashchange", follow);
    follow();
    return () => removeEventListener("hashchange", follow);
  }, []);
  return routeOf(hash);
};
