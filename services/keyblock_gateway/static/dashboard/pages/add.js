// Adding files, folders and archives.

import { renderCheckbox, renderFileButton } from "../components/controls.js";
import { createDropTarget } from "../components/drop-target.js";
import { renderEmptyState, renderPageHeading } from "../components/states.js";
import { h } from "../core/dom.js";
import { convertFilesToEntries, readDroppedEntries } from "../upload/entries.js";
import { Import } from "../upload/import.js";
import { renderImportProgress } from "../upload/progress.js";

/** The imports since the page was loaded, which are shown again after a visit to another page. */
const imports = [];

export function renderAddPage({ name }, _, signal) {
  const collectionImports = imports.filter((upload) => upload.collection === name);
  const progressList = h(
    "div.stack",
    collectionImports.map((upload) => renderImportProgress(upload, signal)),
  );
  const replaceCheckbox = renderCheckbox("Replace images of the same name", {}, "Otherwise both are kept.");
  const skipDuplicatesCheckbox = renderCheckbox(
    "Skip duplicates",
    { checked: true },
    "Files that the collection holds under another name.",
  );
  const keepDirectoryCheckbox = renderCheckbox(
    "Keep the folder’s own name",
    {},
    "“1954/a.jpg” rather than “a.jpg”.",
  );

  function startImport(entries) {
    if (!entries.length) throw new Error("There are no files in that.");
    const options = {
      replace: replaceCheckbox.control.checked,
      skip_duplicates: skipDuplicatesCheckbox.control.checked,
    };
    const upload = new Import(name, entries, options);
    imports.unshift(upload);
    progressList.prepend(renderImportProgress(upload, signal));
    progressList.firstChild.scrollIntoView({ block: "nearest" });
    upload.run();
  }

  const onFilesSelected = (files) =>
    startImport(convertFilesToEntries(files, keepDirectoryCheckbox.control.checked));
  const onDrop = async (transfer) =>
    startImport(await readDroppedEntries(transfer, keepDirectoryCheckbox.control.checked));
  const dropPrompt = renderEmptyState(
    "upload",
    "Drop files, folders or a zip here",
    "Images that the collection has already are left out, so it is safe to add the same folder again.",
    renderFileButton("Choose files", onFilesSelected, { multiple: true }, { variant: "primary" }),
    renderFileButton("Choose a folder", onFilesSelected, { webkitdirectory: true }),
  );
  return h(
    "div.column.slim.stack",
    renderPageHeading(
      "Add images",
      "Your files are copied into the collection, and become searchable as they arrive.",
    ),
    h("div.dropzone", dropPrompt),
    h("div.form-grid", skipDuplicatesCheckbox, replaceCheckbox, keepDirectoryCheckbox),
    progressList,
    createDropTarget(`Drop to add to “${name}”`, onDrop, signal),
  );
}
