// Under `serve`: asks for a token, and shows whose it is. The token lasts as long as the tab, and other tabs share it.

import { byId, h, show } from "./dom.js";
import { access, request } from "./server.js";
import { dated } from "./words.js";

const ENDED = "Your token has expired, or its user was removed. Log in again.";
const tabs = new BroadcastChannel("login");
const never = new Promise(() => {});

/** Who is logged in, or null. Under `dashboard` nobody is. */
export let user = null;
let asking = null;
let admit = null;

function enter(token, who) {
  sessionStorage.setItem("token", (access.token = token));
  user = who;
  const out = h("button", { type: "button" }, "Log out");
  out.addEventListener("click", () => {
    tabs.postMessage({ left: token });
    leave("");
  });
  const until = `The token expires ${dated(user.expires)}`;
  byId("theme").before(h("span", { id: "user", title: until }, h("b", {}, user.name), h("span.tag", {}, user.role), out));
  byId("login")?.remove();
  document.body.classList.remove("locked");
  admit?.();
}

/** Loading the page afresh drops all that it had been told. The address stays, so the same view returns. */
function leave(why) {
  sessionStorage.removeItem("token");
  sessionStorage.setItem("left", why);
  document.body.hidden = true;
  location.reload();
  return never;
}

async function logIn(token) {
  const who = await request("v1/me", { token });
  if (!user) enter(token, who);
}

function askForToken() {
  const why = sessionStorage.getItem("left");
  sessionStorage.removeItem("left");
  const field = h("input", { id: "token", type: "password", autocomplete: "current-password", required: "" });
  const problem = h("p.problem", { role: "alert" }, why);
  const form = h("form.card", { id: "login", "aria-label": "Login" },
    h("h1.brand", {}, h("img", { src: "icon.svg", alt: "", width: 22, height: 22 }), "Reconvene"),
    h("label", { for: "token" }, "Token"), field, problem,
    h("button.primary", {}, "Log in"),
    h("p.quiet", {}, "Whoever runs this fleet makes a token with ", h("code", {}, "reconvene user add"), "."));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const token = field.value.trim();
    if (!/^[!-~]+$/.test(token)) return show(problem, "That is not a token: it has no spaces or accents.");
    show(problem);
    logIn(token).catch(({ status, message }) => show(problem, {
      0: "The server cannot be reached.", 401: "That token is unknown, has expired or was removed.",
    }[status] ?? message));
  });
  document.body.classList.add("locked");
  document.body.append(form);
  field.focus();
  if (why === null) tabs.postMessage({ wanted: true });
  return new Promise((resolve) => (admit = resolve));
}

access.refused = (token) => (token ? leave(ENDED) : (asking ??= askForToken()));

tabs.addEventListener("message", ({ data }) => {
  if (data.wanted && user) tabs.postMessage({ token: access.token });
  // A token that another tab offers may have just ended; the form is then still there.
  else if (data.token && asking && !user) logIn(data.token).catch(() => {});
  else if (data.left && data.left === access.token) leave("");
});

/** A tab that was reloaded still has its token. While the server is away, it keeps trying. */
async function resume(token) {
  try {
    await logIn(token);
  } catch ({ status, message }) {
    if ([401, 404, 429].includes(status)) await leave(ENDED);
    show(byId("notice"), message);
    await new Promise((resolve) => setTimeout(resolve, 1000));
    await resume(token);
  }
}

if (sessionStorage.getItem("token")) await resume(sessionStorage.getItem("token"));
