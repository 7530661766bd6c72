// The ranking methods and optional descriptors that the server has registered.

import { getJson } from "./api.js";

/** Both maps are keyed by name, in the server's order. They are empty until `loadRegistry` resolves. */
export const registry = { methods: new Map(), descriptors: new Map() };

export async function loadRegistry(signal) {
  if (registry.methods.size) return;
  const { methods, descriptors } = await getJson("/methods", {}, signal);
  for (const method of methods) registry.methods.set(method.name, method);
  for (const descriptor of descriptors) registry.descriptors.set(descriptor.name, descriptor);
}

/** Several methods can share a label, so the name is appended. */
export function getMethodLabel(name) {
  const label = registry.methods.get(name)?.label;
  return !label || name === "auto" ? (label ?? name) : `${label} (${name})`;
}

/** Maps the names of the methods that `collection` supports to their labels. */
export function getMethodChoices(collection) {
  const names = [...registry.methods.keys()].filter(
    (name) => name === "auto" || collection.methods.includes(name),
  );
  return Object.fromEntries(names.map((name) => [name, getMethodLabel(name)]));
}
