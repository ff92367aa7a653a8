// Every request to the server goes through here. There is no cookie, so another site's request has no authority.

/** `token` is sent with each request. `refused` is told when it is turned down, and the request is made again once it resolves. */
export const access = { token: null, refused: null };

/** The answer to one request, as JSON. An error's `status` is the server's, or 0 if it was not reached. */
export async function request(path, { method = "GET", headers = {}, token = null } = {}) {
  const bearer = token ?? access.token;
  const lost = () => {
    throw Object.assign(new Error("Connection lost; trying again"), { status: 0 });
  };
  const response = await fetch(path, { method, headers: bearer ? { ...headers, Authorization: `Bearer ${bearer}` } : headers })
    .catch(lost);
  const text = await response.text().catch(lost);
  const answer = response.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : null;
  if (response.ok) return answer;
  if ([401, 429].includes(response.status) && !token && access.refused) {
    await access.refused(bearer);
    return request(path, { method, headers });
  }
  const message = answer?.error?.message ?? answer?.error ?? `The server answered with status ${response.status}`;
  throw Object.assign(new Error(message), { status: response.status });
}

/** One of the page's questions under /api. Values that are null are left out. */
export const ask = (question, values = {}) =>
  request(`api/${question}?${new URLSearchParams(Object.entries(values).filter(([, value]) => value != null))}`);
