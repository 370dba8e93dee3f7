// The list of loaded models, from ListModels.

import { byId, choice, count, element, note } from "./dom.js";

export const reads = (model, modality) => model.modalities.includes(`MODALITY_${modality}`);

const taskName = (task) => task.replace("TASK_", "").replaceAll("_", " ");

function facts(model) {
  return [
    `${model.architecture} in ${model.precision}`,
    model.dimensions && `${count(model.dimensions, "dimension")}${model.sparse ? ", sparse" : ""}`,
    model.labels?.length > 1 && count(model.labels.length, "label"),
    reads(model, "TEXT") && `up to ${count(model.maxInputTokens, "token")}`,
    model.imageWidth && `${model.imageWidth} × ${model.imageHeight} pixels`,
    model.maxImagePixels && `up to ${count(model.maxImagePixels, "pixel")}`,
  ].filter(Boolean);
}

export function showModels(models, chosen, onChoose) {
  const card = (model) =>
    choice(
      { group: "model", checked: model === chosen, onChoose: () => onChoose(model) },
      element("strong", model.id ? { title: `${model.id} at ${model.commit}` } : {}, model.name),
      element("span", { class: "does" }, model.tasks.map(taskName).join(" · ")),
      note(facts(model).map((fact) => element("span", {}, fact))),
    );
  byId("models").replaceChildren(...models.map(card));
}
