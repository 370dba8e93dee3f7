// What each method asks of the user, what it sends, and what shows its reply.

import { call, stream } from "./api.js";
import { reads } from "./models.js";
import {
  showClassifications, showEmbeddings, showEntities, showGenerations, showRanks, showRoundTrips, showTokens,
} from "./results.js";

async function* generate(request, signal) {
  const outputs = [];
  for await (const next of stream("GenerateStream", request, signal)) {
    for (const piece of next.outputs) {
      outputs[piece.index] = { ...piece, text: (outputs[piece.index]?.text ?? "") + piece.text };
    }
    yield { ...next, outputs };
  }
}

async function* roundTrip(request, signal) {
  const { latents, timings } = await call("EncodeImage", request, signal);
  const decoded = await call("DecodeLatents", { model: request.model, latents }, signal);
  const tokenCount = (i) => latents[i].width * latents[i].height;
  const images = decoded.images.map((image, i) => ({ ...image, tokenCount: tokenCount(i) }));
  yield { latents, images, timings: { totalSeconds: timings.totalSeconds + decoded.timings.totalSeconds } };
}

// `text` and `query` start as examples, and then keep what is typed. With `lines`, each line is an input.
// `replies` takes the place of one call of the method, and each that it gives is shown over the last.
const TASKS = [
  {
    method: "Generate",
    label: "Texts with their tasks, one a line",
    text: "translate English to German: The ferry leaves at dawn.\ntranslate English to French: It is cold.",
    lines: true,
    request: (inputs) => ({ inputs }),
    replies: generate,
    results: (reply) => reply.outputs,
    show: showGenerations,
  },
  {
    method: "Embed",
    label: "Texts to compare, one a line",
    text: "The ferry leaves at dawn.\nThe boat departs early in the morning.\nTulips flower in spring.",
    lines: true,
    images: true,
    request: (inputs) => ({ inputs }),
    results: (reply) => reply.embeddings,
    show: showEmbeddings,
  },
  {
    method: "Rerank",
    label: "Texts to rank, one a line",
    query: "When do bees swarm?",
    text: "The ferry leaves at dawn.\nBees make honey from nectar.\nBee colonies swarm in late spring.",
    lines: true,
    request: (inputs, query) => ({ query, texts: inputs.map((input) => input.text) }),
    results: (reply) => reply.ranks,
    show: showRanks,
  },
  {
    method: "Classify",
    label: "Texts to classify, one a line",
    text: "The soup was wonderful.\nWe waited an hour for cold chips.",
    lines: true,
    images: true,
    request: (inputs) => ({ inputs, topK: 5 }),
    results: (reply) => reply.classifications,
    show: showClassifications,
  },
  {
    method: "Tag",
    label: "Text to find entities in",
    text: "Marie Curie left Warsaw in 1891 to study at the University of Paris.",
    unprompted: true,
    request: (inputs) => ({ inputs }),
    results: (reply) => reply.taggings,
    show: showEntities,
  },
  {
    method: "EncodeImage",
    title: "Encode and decode",
    text: "",
    images: true,
    request: (inputs) => ({ inputs, format: "fp32_bytes" }),
    replies: roundTrip,
    results: (reply) => reply.images,
    show: showRoundTrips,
  },
  {
    method: "Tokenize",
    label: "Text to tokenize",
    text: "Unbelievably, the café isn't open until 7:30.",
    request: (inputs) => ({ inputs }),
    results: (reply) => reply.tokenizations,
    show: showTokens,
  },
];

export function tasksOf(model) {
  const serves = (method) => model.tasks.includes(`TASK${method.replace(/[A-Z]/g, "_$&").toUpperCase()}`);
  return TASKS.filter(({ method }) => (method === "Tokenize" ? reads(model, "TEXT") : serves(method)));
}
