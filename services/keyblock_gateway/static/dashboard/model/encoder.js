// Adding and removing a pretrained encoder.

import { renderButton, renderField } from "../components/controls.js";
import { openFormDialog } from "../components/dialog.js";
import { getCollectionPath, sendForm, sendRequest } from "../core/api.js";
import { h } from "../core/dom.js";
import { canWrite } from "../core/session.js";
import { convertFilesToEntries } from "../upload/entries.js";

const SUGGESTED_MODELS = {
  "facebook/dinov2-small": "Search by example",
  "google/siglip-base-patch16-224": "Search by text or example",
};

function openAddEncoderDialog(path, onJob) {
  const modelInput = h("input", {
    list: "models",
    placeholder: Object.keys(SUGGESTED_MODELS)[0],
    autocomplete: "off",
  });
  const directoryInput = h("input", { type: "file", webkitdirectory: true });
  const content = [
    renderField(
      "Hugging Face name",
      modelInput,
      "A worker downloads it once. Each model has its own licence.",
    ),
    h(
      "datalist",
      { id: "models" },
      Object.entries(SUGGESTED_MODELS).map(([value, description]) => h("option", { value }, description)),
    ),
    renderField("Or the model’s folder", directoryInput, "For a server without a network."),
  ];
  return openFormDialog("Add an encoder", content, "Add encoder", async () => {
    const files = convertFilesToEntries([...directoryInput.files]);
    onJob(
      await sendForm(
        path,
        { model: modelInput.value.trim() || (files.length ? null : modelInput.placeholder) },
        files,
      ),
    );
  });
}

function openRemoveEncoderDialog(path, encoder, onJob) {
  const text = h("p", `Searches stop using ${encoder}. Adding it again takes a pass over every image.`);
  return openFormDialog(
    "Remove the encoder?",
    text,
    "Remove",
    async () => onJob(await sendRequest("DELETE", path)),
    {
      variant: "danger",
    },
  );
}

export function renderEncoderCard({ name, encoder, reads_text: readsText }, onJob) {
  const path = getCollectionPath(name, "/encoder");
  const text = encoder
    ? [h("strong", encoder), readsText ? " reads images and text." : " reads images."]
    : "None. With a pretrained encoder, searches go by what a picture shows, and not only by how it looks.";
  const action = encoder
    ? renderButton("Remove the encoder", () => openRemoveEncoderDialog(path, encoder, onJob))
    : renderButton("Add an encoder", () => openAddEncoderDialog(path, onJob));
  return h("section.card.stack", h("h2", "Encoder"), h("p.muted", text), canWrite() && h("div.row", action));
}
