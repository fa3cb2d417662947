export const apiKeys = { ann: "key-of-ann", bob: "key-of-bob" };

/** The headers of each tenant's requests. */
export const ANN = { authorization: `Bearer ${apiKeys.ann}` };
export const BOB = { authorization: `Bearer ${apiKeys.bob}` };
