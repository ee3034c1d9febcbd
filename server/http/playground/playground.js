// Whatever comes from the user or the server enters the page through textContent alone.

const byId = (id) => document.getElementById(id);
const RETRY_MS = 2000;
const conversation = []; // the finished turns

class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

async function callApi(path, options = {}) {
  const key = byId("api-key").value.trim();
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new ApiError(body?.error?.message ?? `status ${response.status}`, response.status);
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const events = (unfinished + part.value).split("\n\n");
    unfinished = events.pop();
    for (const event of events) {
      const data = event.slice("data: ".length);
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new ApiError(chunk.error.message);
      yield chunk;
    }
  }
  throw new ApiError("the reply was cut off");
}

// One reply, with its figures.
class Pane {
  text = "";
  reasoning = "";
  tokens = 0;
  tokensPerSecond = null;
  #first = null; // the first event's time and tokens; prefill is left out of the speed

  constructor(title) {
    this.root = byId("pane").content.firstElementChild.cloneNode(true);
    this.#show("h2", title);
    byId("panes").append(this.root);
    scrollTo(0, document.body.scrollHeight);
  }

  async stream({ path, body }, extraFields, signal) {
    const request = { method: "POST", body: JSON.stringify({ ...body, ...extraFields }), signal };
    for await (const { choices: [choice] } of eventsOf(await callApi(path, request))) {
      this.text += choice.text ?? choice.delta.content;
      this.reasoning += choice.delta?.reasoning ?? "";
      this.#appendTokens(choice.speculation);
      this.#showSpeed();
      this.#showAcceptance(choice.speculation);
    }
  }

  #appendTokens({ tokens, reasoning_tokens: reasoningTokens }) {
    this.root.querySelector(".thought").hidden = reasoningTokens === 0;
    for (const { text, origin } of tokens) {
      const span = document.createElement("span");
      span.className = origin;
      span.textContent = text;
      this.root.querySelector(this.tokens++ < reasoningTokens ? ".thought pre" : ".reply").append(span);
    }
    this.#show(".count", this.tokens);
  }

  #showSpeed() {
    const now = performance.now();
    this.#first ??= { time: now, tokens: this.tokens };
    if (now === this.#first.time) return;
    this.tokensPerSecond = (1000 * (this.tokens - this.#first.tokens)) / (now - this.#first.time);
    this.#show(".speed", this.tokensPerSecond.toFixed(1));
  }

  #showAcceptance({ steps, draft_tokens: drafts, accepted_tokens: accepted }) {
    this.#show(".accepted-length", (this.tokens / steps).toFixed(2));
    if (drafts > 0) this.#show(".acceptance", `${Math.round((100 * accepted) / drafts)}%`);
  }

  #show(selector, text) {
    this.root.querySelector(selector).textContent = text;
  }
}

function showTurns(messages) {
  byId("history").replaceChildren(...messages.map(({ role, content, reasoning }) => {
    const turn = byId("turn").content.firstElementChild.cloneNode(true);
    turn.classList.add(role);
    turn.querySelector("h2").textContent = role;
    turn.querySelector(".thought").hidden = !reasoning;
    turn.querySelector(".thought pre").textContent = reasoning ?? "";
    turn.querySelector(".said").textContent = content;
    return turn;
  }));
}

function readForm() {
  const prompt = byId("prompt").value;
  const body = {
    stream: true,
    return_speculation: true,
    temperature: byId("temperature").valueAsNumber,
    max_tokens: byId("max-tokens").valueAsNumber,
    seed: byId("seed").value ? byId("seed").valueAsNumber : Math.floor(Math.random() * 1e6),
  };
  // As text, so that the server keeps the order of its keys, and finds any fault in it.
  if (byId("schema").value.trim()) body.structured_outputs = { json: byId("schema").value };
  if (byId("mode").value === "raw") return { path: "v1/completions", body: { ...body, prompt } };
  const messages = [...conversation, { role: "user", content: prompt }];
  if (byId("system").value.trim()) messages.unshift({ role: "system", content: byId("system").value });
  if (byId("effort").value) body.reasoning_effort = byId("effort").value;
  return { path: "v1/chat/completions", body: { ...body, messages } };
}

function say(text, tone = "") {
  byId("verdict").textContent = text;
  byId("verdict").className = tone;
}

async function generate(request, signal) {
  const pane = new Pane("Reply");
  try {
    await pane.stream(request, {}, signal);
  } finally {
    // A reply that was stopped is part of the conversation too.
    if (request.body.messages && pane.tokens > 0) {
      const reply = { role: "assistant", content: pane.text, reasoning: pane.reasoning };
      conversation.push(request.body.messages.at(-1), reply);
      byId("prompt").value = "";
    }
  }
  say(`Done, with seed ${request.body.seed}.`);
}

// One after the other: in one batch the two would share their steps, and so their time. Neither
// reply joins the conversation.
async function compare(request, signal) {
  const [on, off] = [new Pane("Speculation on"), new Pane("Speculation off")];
  await on.stream(request, {}, signal);
  await off.stream(request, { max_draft_tokens: 0 }, signal);
  const speed = on.tokensPerSecond && off.tokensPerSecond
    ? ` Speculation ran at ${(on.tokensPerSecond / off.tokensPerSecond).toFixed(2)}× the speed.`
    : "";
  const seed = `with seed ${request.body.seed}`;
  const isSame = on.text === off.text && on.reasoning === off.reasoning;
  if (isSame) return say(`The texts are identical, ${seed}.${speed}`, "good");
  say(`The texts differ, ${seed}. Only the ratio rule allows that.${speed}`, "bad");
}

function setBusy(isBusy) {
  byId("generate").disabled = byId("compare").disabled = isBusy;
  byId("stop").hidden = !isBusy;
  byId("reset").hidden = isBusy || conversation.length === 0;
}

async function run(action) {
  const controller = new AbortController();
  byId("stop").onclick = () => controller.abort();
  byId("panes").replaceChildren();
  say("");
  setBusy(true);
  try {
    const request = readForm();
    showTurns(request.body.messages ?? []);
    await action(request, controller.signal);
  } catch (error) {
    if (controller.signal.aborted) say("Stopped.");
    else say(`Failed: ${error.message}`, "bad");
  } finally {
    setBusy(false);
    byId("prompt").focus();
  }
}

function reset() {
  conversation.length = 0;
  showTurns([]);
  byId("panes").replaceChildren();
  say("");
  setBusy(false);
}

async function showModel() {
  try {
    const { data: [model] } = await (await callApi("v1/models")).json();
    byId("model").textContent = model.id;
    if (model.supports_chat) return;
    byId("mode").value = "raw";
    byId("mode").querySelector("[value=chat]").disabled = true;
  } catch (error) {
    byId("model").textContent = error.status === 401 ? "enter the API key" : error.message;
    if (error.status === 503) setTimeout(showModel, RETRY_MS);
  }
}

byId("form").addEventListener("submit", (event) => {
  event.preventDefault();
  run(event.submitter === byId("compare") ? compare : generate);
});
byId("prompt").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("generate").click();
});
byId("reset").addEventListener("click", reset);
byId("api-key").addEventListener("change", showModel);
showModel();
