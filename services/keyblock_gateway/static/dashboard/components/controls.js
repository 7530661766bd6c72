// Buttons and form fields.

import { h } from "../core/dom.js";
import { capitalize } from "../core/format.js";
import { renderIcon } from "./icons.js";
import { showErrorToast } from "./toast.js";

/** While its action runs, a control ignores further clicks but keeps the focus, which `disabled` would not. */
async function runWhileBusy(control, action, onError) {
  if (control.ariaDisabled) return;
  control.ariaDisabled = "true";
  try {
    await action();
  } catch (error) {
    onError(error);
  } finally {
    control.ariaDisabled = null;
  }
}

/** `variant` is "primary", "danger" or "quiet". */
export function renderButton(label, action, { variant, iconName, ...attributes } = {}) {
  const onclick = (event) => runWhileBusy(event.currentTarget, () => action(event), showErrorToast);
  const selector = variant ? `button.button.${variant}` : "button.button";
  return h(selector, { type: "button", onclick, ...attributes }, iconName && renderIcon(iconName), label);
}

export function renderIconButton(iconName, label, action, subject) {
  const name = subject ? `${label}: ${subject}` : label;
  return renderButton(null, action, { variant: "square", iconName, title: label, "aria-label": name });
}

export function renderLinkButton(label, href, { variant, iconName, ...attributes } = {}) {
  return h(
    variant ? `a.button.${variant}` : "a.button",
    { href, ...attributes },
    iconName && renderIcon(iconName),
    label,
  );
}

/** Renders a button that opens the file picker. `inputAttributes` can set `multiple` or `accept`. */
export function renderFileButton(label, onFiles, inputAttributes, options) {
  const fileInput = h("input", { type: "file", hidden: true, ...inputAttributes });
  const control = renderButton(label, () => fileInput.click(), options);
  fileInput.addEventListener("change", () => {
    const files = [...fileInput.files];
    fileInput.value = "";
    if (files.length) runWhileBusy(control, () => onFiles(files), showErrorToast);
  });
  return [control, fileInput];
}

/** `choices` maps values to their labels, as an object or as pairs. */
export function renderSelect(choices, attributes) {
  const pairs = Array.isArray(choices) ? choices : Object.entries(choices);
  const options = pairs.map(([value, label]) => h("option", { value }, label));
  return h("select", attributes, options);
}

export const renderField = (label, control, hint) =>
  h("label.field", h("span", label), control, hint && h("small", hint));

export const renderCheckbox = (label, attributes, hint) =>
  h(
    "label.check",
    h("input", { type: "checkbox", ...attributes }),
    h("span", label, hint && h("small", hint)),
  );

export function renderSegmentedControl(label, choices, value, onChange) {
  const name = `choice-${Math.random()}`;
  const renderChoice = ([key, text]) =>
    h(
      "label",
      h("input", { type: "radio", name, checked: key === value, onchange: () => onChange(key) }),
      text,
    );
  return h(
    "div.segmented",
    { role: "radiogroup", "aria-label": label },
    Object.entries(choices).map(renderChoice),
  );
}

/** `onSubmit` receives the FormData. Its error is shown above the buttons. */
export function renderForm(content, submitLabel, onSubmit, { variant = "primary", cancelButton } = {}) {
  const errorMessage = h("p.form-error", { role: "alert" });
  const submitButton = h(`button.button.${variant}`, submitLabel);
  const onsubmit = (event) => {
    event.preventDefault();
    errorMessage.textContent = "";
    const showError = (error) => (errorMessage.textContent = capitalize(error.message));
    runWhileBusy(submitButton, () => onSubmit(new FormData(event.target)), showError);
  };
  return h(
    "form.stack",
    { onsubmit },
    content,
    errorMessage,
    h("div.row.buttons", cancelButton, submitButton),
  );
}
