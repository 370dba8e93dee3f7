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

async function request(path, options) {
  let response, body;
  try {
    response = await fetch(new URL(path, ROOT), { cache: "no-store", ...options });
    body = await response.text();
  } catch (error) {
    throw new Error(`No answer from the server at ${ROOT.host} (${error.message}). Is it running?`);
  }
  if (!response.ok) throw new Refusal(response, body);
  return body;
}

export async function call(method, message, signal) {
  const headers = { "Content-Type": "application/json", ...authorization };
  const options = { method: "POST", headers, body: JSON.stringify(message), signal };
  return JSON.parse(await request(`fuseline.v1.Inference/${method}`, options));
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
