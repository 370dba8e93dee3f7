// The chart of a model's device time by kernel, from /metrics.

import { readMetrics } from "./api.js";
import { bar, byId, duration, element, rounded } from "./dom.js";

const FIELDS = new Map([
  ["fuseline_kernel_duration_seconds_sum", "seconds"],
  ["fuseline_kernel_duration_seconds_count", "launches"],
  ["fuseline_kernel_flops_total", "flops"],
  ["fuseline_kernel_bytes_total", "bytes"],
]);

let latest = 0; // Numbers the refreshes, as their answers may come in any order.
let drawn; // Drawing the same figures again would only lose the user's selection.

// The longest first.
function kernelsOf(series, model) {
  const kernels = new Map();
  for (const { name, labels, value } of series) {
    if (!FIELDS.has(name) || labels.model !== model.name) continue;
    if (!kernels.has(labels.kernel)) kernels.set(labels.kernel, { name: labels.kernel });
    kernels.get(labels.kernel)[FIELDS.get(name)] = value;
  }
  return [...kernels.values()].filter((kernel) => kernel.seconds > 0).sort((a, b) => b.seconds - a.seconds);
}

const sum = (kernels, field) => kernels.reduce((total, kernel) => total + kernel[field], 0);

function chart(kernels) {
  const total = sum(kernels, "seconds");
  const row = ({ name, seconds, launches, flops, bytes }) => {
    const rate = (amount) => (amount ? rounded(amount / seconds / 1e9) : "–");
    const figures = [`${((100 * seconds) / total).toFixed(1)}%`, duration(seconds / launches)];
    return element(
      "tr",
      {},
      element("th", { scope: "row" }, name),
      element("td", {}, bar(seconds / kernels[0].seconds)),
      [...figures, rate(flops), rate(bytes)].map((text) => element("td", {}, text)),
    );
  };
  const heads = ["Kernel", "", "Share", "Per launch", "GFLOP/s", "GB/s"];
  const head = element("tr", {}, heads.map((text) => element("th", { scope: "col" }, text)));
  return element("table", { class: "kernels" }, head, kernels.map(row));
}

function draw(text, kernels) {
  const state = JSON.stringify([text, kernels]);
  if (state === drawn) return;
  drawn = state;
  byId("kernels-note").textContent = text;
  byId("kernels").replaceChildren(kernels.length ? chart(kernels) : "");
}

export async function refreshKernels(model) {
  const own = ++latest;
  let series;
  try {
    series = await readMetrics();
  } catch (error) {
    if (own === latest) draw(error.message, []);
    return;
  }
  if (own !== latest) return;

  const devices = series.filter(({ name }) => name === "fuseline_device_info");
  byId("devices").textContent = `on ${[...new Set(devices.map(({ labels }) => labels.name))].join(", ")}`;
  const kernels = kernelsOf(series, model);
  const launches = sum(kernels, "launches").toLocaleString("en");
  const text = kernels.length
    ? `${model.name}, from ${launches} launches: a sample of all its batches since the server started.`
    : `${model.name} has not run yet. Its first batch is timed, and then about 1% of its work.`;
  draw(text, kernels);
}
