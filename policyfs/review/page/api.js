// Calls to the server. The key in the link works once, and is exchanged for a token.

export class Failed extends Error {}
export class SignedOut extends Failed {}

async function post(name, body, secret) {
  const headers = { Authorization: `Bearer ${secret}`, "Content-Type": "application/json" };
  const response = await fetch(`api/${name}`, { method: "POST", headers, body: JSON.stringify(body) }).catch(() => {
    throw new Failed("policyfs review has stopped. Start it again, and open its new link.");
  });
  const answer = await response.json().catch(() => {
    throw new Failed("policyfs review has failed; its terminal says why.");
  });
  if (!response.ok) throw new (response.status === 401 ? SignedOut : Failed)(answer.error);
  return answer;
}

export const call = (name, body = {}) => post(name, body, localStorage.getItem("token"));

export async function signIn() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!key) return;
  history.replaceState(null, "", location.pathname);
  // A used link is no trouble in the browser that used it.
  await post("sign-in", {}, key).then(({ token }) => localStorage.setItem("token", token), () => {});
}

// Like `call`, but an answer that a later question has overtaken is null.
export function latestOnly(name) {
  let newest = 0;
  return async (body) => {
    const turn = ++newest;
    const answer = await call(name, body);
    return turn === newest ? answer : null;
  };
}
