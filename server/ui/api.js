// Calls the server that this page came from. Its JSON leaves out zeros and empty lists.

const ROOT = new URL("..", import.meta.url);

let authorization = {};

export function useKey(key) {
  // fetch() takes a header's value as one character a byte.
  const bytes = String.fromCharCode(...new TextEncoder().encode(key));
  authorization = key ? { Authorization: `Bearer ${bytes}` } : {};
}

export class Refusal extends Error {
  constructor(response, body) {
    super(describe(response, body));
    this.needsKey = response.status === 401;
  }
}

function describe(response, body) {
  try {
    const { code, message } = JSON.parse(body);
    if (code && message) return `${code}: ${message}`;
  } catch {
    // A proxy's own page, say.
  }
  return `HTTP ${response.status}: ${body || response.statusText}`;
}

const unanswered = (error) => {
  throw new Error(`No answer from the server at ${ROOT.host} (${error.message}). Is it running?`);
};

async function open(path, options) {
  const response = await fetch(new URL(path, ROOT), { cache: "no-store", ...options }).catch(unanswered);
  if (!response.ok) throw new Refusal(response, await response.text().catch(unanswered));
  return response;
}

const request = async (path, options) => (await open(path, options)).text().catch(unanswered);

function posting(method, message, signal) {
  const headers = { "Content-Type": "application/json", ...authorization };
  const options = { method: "POST", headers, body: JSON.stringify(message), signal };
  return [`fuseline.v1.Inference/${method}`, options];
}

export const call = async (...what) => JSON.parse(await request(...posting(...what)));

// Each reply of a method that streams them as server-sent events.
export async function* stream(...what) {
  const response = await open(...posting(...what));
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unread = ""; ; ) {
    const { done, value } = await reader.read().catch(unanswered);
    if (done) return;
    const events = (unread + value).split("\n\n");
    unread = events.pop();
    for (const event of events) {
      const body = event.slice(event.indexOf("{"));
      if (event.startsWith("event: error")) throw new Refusal(response, body);
      yield JSON.parse(body);
    }
  }
}

const unescaped = (text) => text.replace(/\\(.)/g, (_, letter) => (letter === "n" ? "\n" : letter));

// Each series of /metrics that has labels, as {name, labels, value}.
export async function readMetrics() {
  const lines = (await request("metrics")).matchAll(/^(\w+)\{([^\n]*)\} (\S+)$/gm);
  return Array.from(lines, ([, name, labels, value]) => {
    const pairs = Array.from(labels.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g), (m) => [m[1], unescaped(m[2])]);
    return { name, labels: Object.fromEntries(pairs), value: Number(value) };
  });
}
