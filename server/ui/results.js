// Shows each method's results. `inputs` are what was sent: {text}, or an image's {name, url}.

import { bar, count, element, note } from "./dom.js";
import { thumbnail } from "./images.js";

const MOST_COMPARED = 12;

// Right-to-left text then leaves its surroundings in order.
const isolated = (text) => element("bdi", {}, text);

const nameOf = (input) =>
  element("span", { class: "input" }, input.url && thumbnail(input), isolated(input.text ?? input.name));

// Neighbouring numbers get hues that are far apart.
const hue = (number) => (50 + number * 137.5) % 360;

// Rows of [name, score].
function scoreList(rows, { bars = true } = {}) {
  const item = ([name, score = 0]) =>
    element("li", {}, name, bars && bar(score), element("data", { value: score }, score.toFixed(3)));
  return element("ol", { class: "scores" }, rows.map(item));
}

function denseVector({ values = [], indices }, dimensions) {
  const vector = new Float64Array(dimensions);
  values.forEach((value, i) => (vector[indices?.[i] ?? i] = value));
  return vector;
}

const dot = (a, b) => a.reduce((sum, value, i) => sum + value * b[i], 0);
const cosine = (a, b) => dot(a, b) / Math.sqrt(dot(a, a) * dot(b, b)) || 0;

function preview({ values = [], indices }) {
  const shown = values.slice(0, 4).map((value, i) => (indices ? `${indices[i]}: ` : "") + value.toFixed(3));
  return element("code", { class: "note" }, `[${shown.join(", ")}${values.length > 4 ? ", …" : ""}]`);
}

export function showEmbeddings({ results, inputs, reply }) {
  const vectors = results.slice(0, MOST_COMPARED).map((result) => denseVector(result, reply.dimensions));
  const cell = (similarity) =>
    element("td", { "--fraction": Math.max(similarity, 0) }, similarity.toFixed(2));
  const row = (vector, i) => {
    const name = element("div", {}, note(i + 1), nameOf(inputs[i]), preview(results[i]));
    const cells = vectors.map((other) => cell(cosine(vector, other)));
    return element("tr", {}, element("th", { scope: "row" }, name), cells);
  };
  const some = results.length > vectors.length ? `, for the first ${vectors.length} inputs` : "";
  const title = `Cosine similarity in ${count(reply.dimensions, "dimension")}${some}`;
  const heads = [title, ...vectors.map((_, i) => i + 1)].map((text) => element("th", { scope: "col" }, text));
  const table = element("table", { class: "similarity" }, element("tr", {}, heads), vectors.map(row));
  return element("div", { class: "scrolls", tabindex: 0, role: "group", "aria-label": title }, table);
}

export function showRanks({ results, inputs }) {
  return scoreList(results.map((rank) => [nameOf(inputs[rank.index]), rank.score]));
}

export function showClassifications({ results, inputs, model }) {
  return results.map(({ scores }, i) => {
    const rows = scores.map(({ label = "", score }) => [isolated(label), score]);
    const list = scoreList(rows, { bars: model.scoring !== "SCORING_RAW" });
    return element("div", { class: "classification" }, element("h3", {}, nameOf(inputs[i])), list);
  });
}

export function showEntities({ results: [{ entities = [] }], inputs: [{ text }], model }) {
  const kinds = [...new Set(model.labels.map((label) => label.replace(/^[BI]-/, "")))];
  const points = Array.from(text); // Spans count code points, and JavaScript's strings do not.
  const parts = [];
  let done = 0;
  for (const { label = "", score = 0, start, end } of entities) {
    const attributes = { "--hue": hue(kinds.indexOf(label)), title: `${label}: ${score.toFixed(3)}` };
    const span = element("span", {}, points.slice(Math.max(start, done), end).join(""));
    parts.push(points.slice(done, start).join(""), element("mark", attributes, span, isolated(label)));
    done = end;
  }
  return [
    element("p", { class: "tagged", dir: "auto" }, parts, points.slice(done).join("")),
    entities.length === 0 && note("The model found no entities."),
  ];
}

export function showGenerations({ results, inputs }) {
  return inputs.map((input, i) => {
    const { text = "", finishReason, newTokenCount } = results[i] ?? {};
    const output = element("p", { dir: "auto", "aria-busy": !finishReason }, text);
    const cut = finishReason?.endsWith("LENGTH") && note(`Stopped at ${count(newTokenCount, "token")}.`);
    return element("div", { class: "generation" }, note(nameOf(input)), output, cut);
  });
}

function pngUrl(base64) {
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  return URL.createObjectURL(new Blob([bytes], { type: "image/png" }));
}

export function showRoundTrips({ results, inputs, reply }) {
  const figure = (image, caption) => element("figure", {}, image, element("figcaption", {}, note(caption)));
  return results.map(({ data }, i) => {
    const { channels, height, width } = reply.latents[i];
    const decoded = element("img", { src: pngUrl(data), alt: "The decoded image" });
    decoded.addEventListener("load", () => URL.revokeObjectURL(decoded.src));
    return element(
      "div",
      { class: "round-trip" },
      figure(element("img", { src: inputs[i].url, alt: "The original" }), isolated(inputs[i].name)),
      figure(decoded, `From latents of ${channels} × ${height} × ${width}`),
    );
  });
}

export function showTokens({ results: [{ tokens = [] }] }) {
  const item = ({ text = "", id = 0, special }, i) =>
    element("li", special ? { class: "special" } : { "--hue": hue(i) }, isolated(text), note(id));
  return element("ol", { class: "tokens" }, tokens.map(item));
}
