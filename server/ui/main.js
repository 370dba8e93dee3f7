// Connects to the server, and runs the chosen task on the chosen model.

import { call, useKey } from "./api.js";
import { byId, choice, count, duration, element } from "./dom.js";
import { acceptImages, base64Of, chosenImages } from "./images.js";
import { refreshKernels } from "./kernels.js";
import { reads, showModels } from "./models.js";
import { tasksOf } from "./tasks.js";

const REFRESH_MS = 5000;

let model, task;
let running = new AbortController();

const takesImages = () => Boolean(task?.images) && reads(model, "IMAGE");

// Also drops the call that is under way, whose answer would no longer fit the form.
function clearResult() {
  running.abort();
  running = new AbortController();
  for (const id of ["status", "error", "result"]) byId(id).replaceChildren();
}

function chooseTask(chosen) {
  task = chosen;
  clearResult();
  byId("query-field").hidden = task.query === undefined;
  byId("query").value = task.query ?? "";
  byId("text-field").hidden = !reads(model, "TEXT");
  byId("text-label").textContent = task.label;
  byId("text").value = task.text;
  byId("image-field").hidden = !takesImages();
  // Many checkpoints name prompts that are all empty.
  byId("prompt-field").hidden = Boolean(task.unprompted) || !Object.values(model.prompts ?? {}).some(Boolean);
}

function chooseModel(chosen) {
  model = chosen;
  const tasks = tasksOf(model);
  const tab = (one) =>
    choice(
      { group: "task", checked: one === tasks[0], onChoose: () => chooseTask(one) },
      one.title ?? one.method,
    );
  byId("tasks").replaceChildren(...tasks.map(tab));
  const prompts = Object.keys(model.prompts ?? {}).map((name) => new Option(name, name));
  const usual = new Option(model.defaultPromptName ? `Default (${model.defaultPromptName})` : "Default");
  byId("prompt").replaceChildren(usual, new Option("None", ""), ...prompts);
  chooseTask(tasks[0]);
  refreshKernels(model);
}

// Texts come first, then images.
function readInputs() {
  const texts = (task.lines ? task.text.split("\n") : [task.text]).filter((text) => text.trim());
  const inputs = reads(model, "TEXT") ? texts.map((text) => ({ text })) : [];
  if (takesImages()) inputs.push(...chosenImages());
  if (!inputs.length) throw new Error(reads(model, "TEXT") ? "Type a text first." : "Choose an image first.");
  return inputs;
}

const asMessage = async (input) => (input.file ? { image: await base64Of(input) } : input);

function summary(results, reply) {
  const tokensOf = (result) => result.newTokenCount ?? result.tokenCount ?? result.tokens?.length ?? 0;
  const tokens = results.reduce((sum, result) => sum + tokensOf(result), 0);
  const cut = results.filter((result) => result.truncated).length;
  const time = `${count(tokens, "token")} in ${duration(reply.timings?.totalSeconds ?? 0)} on the server`;
  return cut ? `${time} · ${count(cut, "input")} cut to ${count(model.maxInputTokens, "token")}` : time;
}

async function run() {
  clearResult();
  const { signal } = running;
  try {
    const inputs = readInputs();
    byId("status").textContent = "Running…";
    const sent = await Promise.all(inputs.map(asMessage));
    const request = { model: model.name, ...task.request(sent, task.query) };
    if (!task.unprompted && byId("prompt").selectedIndex > 0) request.promptName = byId("prompt").value;
    let reply;
    for await (reply of task.replies?.(request, signal) ?? [call(task.method, request, signal)]) {
      if (signal.aborted) return;
      const shown = task.show({ results: task.results(reply), inputs, reply, model });
      byId("result").replaceChildren(element("div", {}, shown));
    }
    if (!reply?.timings) throw new Error("The reply broke off.");
    byId("status").textContent = summary(task.results(reply), reply);
    refreshKernels(model);
  } catch (error) {
    if (signal.aborted) return;
    byId("status").textContent = "";
    if (error.needsKey) askToConnect(error);
    else byId("error").textContent = error.message;
  }
}

function askToConnect(error) {
  byId("workspace").hidden = true;
  byId("connect").hidden = false;
  // Until a key has been tried, the lack of one is no error.
  byId("connect-error").textContent = error.needsKey && !byId("key").value ? "" : error.message;
  byId("key-field").hidden = !error.needsKey;
  byId("key").focus();
}

async function connect() {
  useKey(byId("key").value.trim());
  try {
    const { models, serverVersion } = await call("ListModels", {});
    const chosen = models.find(({ name }) => name === model?.name) ?? models[0];
    const asked = !byId("connect").hidden;
    byId("version").textContent = serverVersion;
    showModels(models, chosen, chooseModel);
    chooseModel(chosen);
    byId("connect").hidden = true;
    byId("workspace").hidden = false;
    if (asked) byId("models").querySelector(":checked").focus();
  } catch (error) {
    askToConnect(error);
  }
}

function onSubmit(id, action) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

onSubmit("connect", connect);
onSubmit("form", run);
byId("form").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  run();
});
for (const id of ["text", "query"]) byId(id).addEventListener("input", () => (task[id] = byId(id).value));
acceptImages(() => {
  byId("error").textContent = takesImages() ? "" : "This model and task take no images.";
  return takesImages();
});
setInterval(() => model && !document.hidden && refreshKernels(model), REFRESH_MS);
connect();
