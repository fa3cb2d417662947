/** The samples on a gateway's /metrics, by name and labels as they are written there. */
export async function scrape({ url }, headers = {}) {
  const text = await (await fetch(`${url}/metrics`, { headers })).text();
  const samples = [...text.matchAll(/^(sluice_.*) (\S+)$/gm)];
  return Object.fromEntries(samples.map(([, series, value]) => [series, Number(value)]));
}

export const inFlightOf = async (gateway) => (await scrape(gateway)).sluice_in_flight_bytes;
