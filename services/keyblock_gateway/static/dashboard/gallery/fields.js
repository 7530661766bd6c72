// Dialogs that import fields from a table and delete a field.

import { renderField, renderSelect } from "../components/controls.js";
import { openDialog, openFormDialog } from "../components/dialog.js";
import { renderWarning } from "../components/states.js";
import { showToast } from "../components/toast.js";
import { buildQueryString, getCollectionPath, sendFile, sendRequest } from "../core/api.js";
import { h } from "../core/dom.js";
import { capitalize, formatCount } from "../core/format.js";
import { reloadPage } from "../core/route.js";

const ENCODING_LABELS = {
  "utf-8": "Unicode",
  cp1252: "Western European",
  cp1250: "Central European",
  cp1251: "Cyrillic",
  cp1253: "Greek",
  cp1254: "Turkish",
  cp1255: "Hebrew",
  cp1256: "Arabic",
  cp1257: "Baltic",
  cp874: "Thai",
  cp932: "Japanese",
  cp949: "Korean",
  gb18030: "Simplified Chinese",
  big5hkscs: "Traditional Chinese",
  "mac-roman": "Western European, Mac",
};

const describeEncoding = (name) => (ENCODING_LABELS[name] ? `${ENCODING_LABELS[name]} (${name})` : name);

function showReport({ updated, changed, fields, key, encoding, notes, unknown, unknown_names: names }) {
  const nameList = h(
    "ul",
    names.map((name) => h("li", name)),
  );
  const images = formatCount(updated, "image");
  const content = h(
    "div.stack",
    h("p", changed ? `Set ${fields.join(", ")} on ${images}.` : `Nothing changed on ${images}.`),
    h("p.muted", `Image names were read from the column “${key}”.`),
    encoding &&
      renderWarning(
        `The file was read as ${describeEncoding(encoding)}. `,
        "If letters look wrong, import it again and choose its encoding.",
      ),
    notes.map((note) => renderWarning(`${capitalize(note)}.`)),
    unknown &&
      renderWarning(
        `${formatCount(unknown, "row names", "rows name")} no image of this collection, such as:`,
        nameList,
      ),
  );
  openDialog("Fields imported", content).addEventListener("close", reloadPage);
}

export async function uploadFields(collection) {
  const fileInput = h("input", { type: "file", accept: ".csv,.tsv,.txt,.xlsx,.xls,.ods", required: true });
  const encodings = Object.keys(ENCODING_LABELS).map((name) => [name, describeEncoding(name)]);
  const content = [
    h("p", "One column names the images. Every other column becomes a field that you can filter by."),
    h("pre", "name,place,taken\ntrips/harbour.jpg,Oslo,1954"),
    renderField("Workbook or CSV file", fileInput, "A column titled “taken” dates the images."),
    renderField("Column of image names", h("input", { name: "key", placeholder: "Detect" })),
    renderField("Text encoding", renderSelect([["", "Detect"], ...encodings], { name: "encoding" })),
  ];
  let report;
  const uploadTable = async (values) => {
    const path = getCollectionPath(collection, `/fields${buildQueryString(Object.fromEntries(values))}`);
    report = await sendFile("POST", path, fileInput.files[0]);
  };
  if (await openFormDialog("Import fields", content, "Import", uploadTable)) showReport(report);
}

export async function deleteField(collection, names) {
  const choices = [["", "Choose a field"], ...names.map((name) => [name, name])];
  const content = [
    renderField("Field", renderSelect(choices, { name: "field", required: true })),
    h("p", "Its values are deleted from every image, whatever the filter. This cannot be undone."),
  ];
  const sendDeletion = async (values) => {
    const deleted = await sendRequest(
      "DELETE",
      getCollectionPath(collection, "/fields"),
      Object.fromEntries(values),
    );
    showToast(`Deleted ${deleted.field} from ${formatCount(deleted.updated, "image")}.`);
  };
  if (await openFormDialog("Delete a field", content, "Delete field", sendDeletion, { variant: "danger" }))
    reloadPage();
}
