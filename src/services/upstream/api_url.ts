const ENDPOINT = /\/(chat\/completions|responses|models)$/;

/** The URL of `path` in an upstream's API. People give the host, the base URL, or an endpoint. */
export const apiUrl = (configured: string, path: string): URL => {
  const url = new URL(configured);
  const given = url.pathname.replace(/\/+$/, "") || "/v1";
  url.pathname = `${given.replace(ENDPOINT, "")}/${path}`;
  return url;
};

/** Not every API has a version in its path, so one is never added to a path that was given. */
export const isVersioned = ({ pathname }: URL): boolean => /\/v\d/.test(pathname);
