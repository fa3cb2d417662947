// Reads a gateway's responses as the console's page does.
export function inspectorOf({ url }, headers = {}) {
  const send = (path, method) => fetch(`${url}/console/${path}`, { method, headers });
  const read = async (path) => (await send(path)).json();
  const page = (query = {}) => read(`responses?${new URLSearchParams(query)}`);
  const list = async (query) => (await page(query)).responses;
  return {
    read,
    page,
    list,
    titles: async (query) => (await list(query)).map(({ title }) => title),
    inspect: ({ id }) => read(`responses/${id}`),
    remove: ({ id }) => send(`responses/${id}`, "DELETE"),
  };
}

/** The config that makes the console keep what is not stored. */
export const keeping = (recentResponses = 200, memory) => ({
  console: { recentResponses, memory },
});
