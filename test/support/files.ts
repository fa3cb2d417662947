// Uploads files to a gateway, through the SDK or as a form that is written by hand.
import OpenAI from "openai";

export const filesOf = ({ url }, { Sdk = OpenAI, ...options } = {}) =>
  new Sdk({ baseURL: `${url}/v1`, apiKey: "k", maxRetries: 0, ...options }).files;

export const upload = (files, content, name = "a.bin", { type, ...fields } = {}) =>
  files.create({ file: new File([content], name, { type }), purpose: "user_data", ...fields });

export const contentOf = async (files, { id }) =>
  Buffer.from(await (await files.content(id)).arrayBuffer());

export const FORM_HEADERS = { "content-type": "multipart/form-data; boundary=edge" };

export const formPart = (disposition, content = "") =>
  `--edge\r\nContent-Disposition: form-data; ${disposition}\r\n\r\n${content}\r\n`;

export const PURPOSE_PART = formPart('name="purpose"', "user_data");

export const FORM_END = "--edge--\r\n";

/** A form up to the first byte of its file. */
export const FORM_START = PURPOSE_PART + formPart('name="file"; filename="a.bin"').slice(0, -2);
