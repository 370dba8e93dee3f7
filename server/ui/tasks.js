// What each method asks of the user, what it sends, and what shows its reply.

import { reads } from "./models.js";
import {
  showClassifications, showEmbeddings, showEntities, showGenerations, showRanks, showTokens,
} from "./results.js";

// The reply so far, with a stream's next message added.
function joinPieces({ outputs = [] }, next) {
  for (const piece of next.outputs) {
    outputs[piece.index] = { ...piece, text: (outputs[piece.index]?.text ?? "") + piece.text };
  }
  return { ...next, outputs };
}

// `text` and `query` start as examples, and then keep what is typed. With `lines`, each line is an input.
// With `join`, the method's stream is called, and the reply is shown as it grows.
const TASKS = [
  {
    method: "Generate",
    label: "Texts with their tasks, one a line",
    text: "translate English to German: The ferry leaves at dawn.\ntranslate English to French: It is cold.",
    lines: true,
    request: (inputs) => ({ inputs }),
    join: joinPieces,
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
    method: "Tokenize",
    label: "Text to tokenize",
    text: "Unbelievably, the café isn't open until 7:30.",
    request: (inputs) => ({ inputs }),
    results: (reply) => reply.tokenizations,
    show: showTokens,
  },
];

export function tasksOf(model) {
  return TASKS.filter(({ method }) =>
    method === "Tokenize" ? reads(model, "TEXT") : model.tasks.includes(`TASK_${method.toUpperCase()}`),
  );
}
