// Keeps the page up to date, and sends what its buttons ask for.

import { morph } from "./morph.js";
import { plot } from "./plots.js";

const INTERVAL = 1000;
const PATIENCE = 10_000;
const [main, notice, toast, toggle] = ["main", "notice", "toast", "live"].map((id) =>
  document.getElementById(id),
);
let latest = 0;
let fading;

const isLive = () => main.hasAttribute("data-live") || document.body.classList.contains("stale");

async function refresh() {
  const turn = ++latest;
  const response = await fetch(location.href, {
    redirect: "manual",
    signal: AbortSignal.timeout(PATIENCE),
  }).catch(() => null);
  const html = (await response?.text().catch(() => null)) ?? "";
  if (turn !== latest) return;

  const page = new DOMParser().parseFromString(html, "text/html");
  const ours = page.querySelector(".masthead ~ #notice");
  const readable = ours !== null && response.status < 500;
  morph(notice, ours ?? explain(response));
  document.body.classList.toggle("stale", !readable);
  if (readable) {
    document.title = page.title;
    morph(main, page.getElementById("main"));
    plot(main);
  }
  toggle.hidden = !isLive();
}

// The notice for an answer that is not one of the dashboard's pages.
function explain(response) {
  const refused = response?.type === "opaqueredirect" || [401, 403].includes(response?.status);
  const box = notice.cloneNode();
  const line = box.appendChild(document.createElement("p"));
  line.className = "notice";
  line.textContent = refused
    ? "You are no longer allowed in. Reload the page to sign in again."
    : "The dashboard's server does not answer. This page keeps trying.";
  return box;
}

async function act(button) {
  const { action, confirm: question } = button.dataset;
  if (button.ariaBusy || (question && !confirm(question))) return;
  button.ariaBusy = "true";
  try {
    const response = await fetch(action, {
      method: "POST",
      headers: { "Aiopq-Action": "1", "Content-Type": "application/json" },
      body: button.value,
      redirect: "error",
    });
    const plain = response.headers.get("Content-Type")?.startsWith("text/plain");
    say(plain ? await response.text() : `The server answered ${response.status}.`, response.ok);
  } catch {
    say("No answer came, so the action may or may not have happened.", false);
  }
  await refresh();
  button.ariaBusy = null;
  if (!button.isConnected) main.focus({ preventScroll: true });
}

function say(text, ok) {
  toast.textContent = text;
  toast.classList.toggle("failed", !ok);
  clearTimeout(fading);
  fading = setTimeout(() => toast.replaceChildren(), ok ? 5000 : 15_000);
}

async function poll() {
  try {
    if (isLive() && toggle.ariaPressed === "true" && !document.hidden) await refresh();
  } finally {
    setTimeout(poll, INTERVAL);
  }
}

main.addEventListener("click", ({ target }) => {
  const button = target.closest("button[data-action]");
  if (button) act(button);
});
toggle.addEventListener("click", () => {
  toggle.ariaPressed = String(toggle.ariaPressed !== "true");
});
toggle.hidden = !isLive();
plot(main);
setTimeout(poll, INTERVAL);
