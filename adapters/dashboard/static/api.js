// The login, and requests to the JSON API.

const TOKEN = "pipeyard-token";
const PATIENCE_MS = 30_000;
const NO_ANSWER = "The dashboard's process did not answer, so what became of this is unknown.";

export class Fault extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** Like JSON.parse, but whole numbers beyond 2^53 keep their digits: one may be an ID that you approve. */
export function parse(text) {
  return JSON.parse(text, (_, value, { source } = {}) =>
    Math.abs(typeof value === "number" && value) > Number.MAX_SAFE_INTEGER && source ? JSON.rawJSON(source) : value,
  );
}

async function post(path, secret, body, signal) {
  const headers = { authorization: `Bearer ${secret}`, "content-type": "application/json" };
  let response, answer;
  try {
    response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body), signal });
    answer = parse(await response.text());
  } catch {
    throw new Fault("NO_ANSWER", NO_ANSWER);
  }
  if (!response.ok) throw new Fault(answer.code, answer.message);
  return answer;
}

/** An action, which may take as long as it takes. */
export const call = (name, body = {}, signal) => post(`api/v1/${name}`, localStorage.getItem(TOKEN), body, signal);

/** A question, which must not hold up the page for long. */
export const ask = (name, body) => call(name, body, AbortSignal.timeout(PATIENCE_MS));

/** For a part of a view that may fail alone. */
export const orFault = (asking) => asking.catch((fault) => ({ fault }));

export const readMarkdown = (texts) => post("markdown", localStorage.getItem(TOKEN), texts, AbortSignal.timeout(PATIENCE_MS));

/** Trades the code in the address, if there is one, for the token. */
export async function logIn() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (!code) return;
  history.replaceState(null, "", "#/report");
  try {
    localStorage.setItem(TOKEN, (await post("login", code, {})).token);
  } catch {
    // This browser may have used the code before. If not, its first request says that it is locked out.
  }
}
