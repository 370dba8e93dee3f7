// Builds elements. Strings only ever become text nodes and attribute values, never markup.

export const byId = (id) => document.getElementById(id);

// An attribute named "--x" sets that CSS variable. Children may be nested lists; false and null are left out.
export function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("--")) made.style.setProperty(name, value);
    else made.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child !== false && child != null) made.append(child);
  }
  return made;
}

export const note = (...children) => element("span", { class: "note" }, children);

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
export const rounded = (number) => threeDigits.format(number);

export function duration(seconds) {
  if (seconds < 1e-3) return `${rounded(seconds * 1e6)} µs`;
  return seconds < 1 ? `${rounded(seconds * 1e3)} ms` : `${rounded(seconds)} s`;
}

// `fraction` is from 0 to 1. The number is always shown beside it.
export const bar = (fraction) => element("span", { class: "bar", "--fraction": fraction });

// One of a group of radio buttons, which arrow keys move through.
export function choice({ group, checked, onChoose }, ...children) {
  const input = element("input", { type: "radio", name: group });
  input.checked = checked;
  input.addEventListener("change", onChoose);
  return element("label", { class: "choice" }, input, children);
}
