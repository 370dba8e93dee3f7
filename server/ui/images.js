// The images that the user has chosen, dropped or pasted. They are sent as they are, for the server to judge.

import { byId, element } from "./dom.js";

let images = [];

// Each is {name, url, file}.
export const chosenImages = () => [...images];

export function base64Of({ name, file }) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(file.size ? reader.result.slice(reader.result.lastIndexOf(",") + 1) : "");
    reader.onerror = () => reject(new Error(`Cannot read ${name}: ${reader.error.message}`));
    reader.readAsDataURL(file);
  });
}

export const thumbnail = (image) => element("img", { class: "thumbnail", src: image.url, alt: "" });

function add(file) {
  const image = { name: file.name, url: URL.createObjectURL(file), file };
  const remove = element("button", { type: "button", "aria-label": `Remove ${file.name}` }, "×");
  const item = element("li", {}, thumbnail(image), element("bdi", {}, file.name), remove);
  remove.addEventListener("click", () => {
    images = images.filter((other) => other !== image);
    URL.revokeObjectURL(image.url);
    item.remove();
    byId("choose").focus();
  });
  images.push(image);
  byId("images").append(item);
}

// `wanted()` is asked whenever files come, and says whether to keep them.
export function acceptImages(wanted) {
  const take = (event, files) => {
    if (!files.length) return; // Text is dropped and pasted as usual.
    event.preventDefault();
    if (wanted()) Array.from(files).forEach(add);
  };
  const highlight = (on) => byId("image-field").classList.toggle("dropping", on);

  byId("choose").addEventListener("click", () => byId("files").click());
  byId("files").addEventListener("change", (event) => {
    take(event, event.target.files);
    event.target.value = ""; // So that the same file can be chosen again.
  });
  document.addEventListener("paste", (event) => {
    // A spreadsheet copies a picture of its cells along with their text.
    if (event.target.matches("input, textarea") && event.clipboardData.getData("text/plain")) return;
    take(event, event.clipboardData.files);
  });
  // The whole page takes drops, since a near miss would make the browser leave it for the image.
  document.addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    highlight(true);
  });
  document.addEventListener("dragleave", () => highlight(false));
  document.addEventListener("drop", (event) => {
    highlight(false);
    take(event, event.dataTransfer.files);
  });
}
