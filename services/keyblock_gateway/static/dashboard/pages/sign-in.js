// The sign-in page, which exchanges a token for a session cookie.

import { renderField, renderForm } from "../components/controls.js";
import { sendRequest } from "../core/api.js";
import { h } from "../core/dom.js";
import { reloadPage } from "../core/route.js";

export function renderSignInPage() {
  const tokenInput = h("input", {
    name: "token",
    type: "password",
    required: true,
    autocomplete: "current-password",
  });
  const signIn = async () => {
    await sendRequest("POST", "/session", { token: tokenInput.value.trim() });
    reloadPage();
  };
  requestAnimationFrame(() => tokenInput.focus());
  return h(
    "div.sign-in.card.stack",
    h(
      "div",
      h("h1", "Sign in"),
      h("p.muted", "This server needs a token. Whoever runs it can give you one."),
    ),
    renderForm(renderField("Token", tokenInput), "Sign in", signIn),
  );
}
