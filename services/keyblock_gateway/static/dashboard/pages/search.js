// Searching by example.

import { renderFileButton } from "../components/controls.js";
import { createDropTarget } from "../components/drop-target.js";
import { showDetails } from "../components/image-details.js";
import { loadInto, renderEmptyState, renderErrorState, renderLoadingState } from "../components/states.js";
import { showErrorToast } from "../components/toast.js";
import { getCollectionPath, getJson } from "../core/api.js";
import { h, setChildren } from "../core/dom.js";
import { pushHistory } from "../core/route.js";
import { createSignalFactory } from "../core/timing.js";
import { renderExamplePanel } from "../search/example-panel.js";
import { renderSearchOptions } from "../search/options.js";
import { buildQueryLink, MAX_EXAMPLE_COUNT, parseQuery } from "../search/query.js";
import { fetchResults } from "../search/results.js";
import { renderSuggestedExamples } from "../search/suggested-examples.js";
import { saveUpload } from "../search/upload-store.js";

function renderTextForm(onText) {
  const textInput = h("input", {
    required: true,
    placeholder: "Or describe it in words",
    "aria-label": "Text example",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    onText(textInput.value);
    textInput.value = "";
  };
  return h("form.text-example", { onsubmit }, textInput, h("button.button", "Add"));
}

function renderStartView(collection, addControls, onSelect, signal) {
  const text = "Drop or paste an image anywhere on this page. Two or three examples work better than one.";
  const suggestions = h("div");
  loadInto(suggestions, () => renderSuggestedExamples(collection, onSelect, signal));
  return h(
    "div.column.stack",
    h("div.dropzone", renderEmptyState("search", "Search by example", text, addControls)),
    h("h2", "Or start from one of these"),
    suggestions,
  );
}

export async function renderSearchPage(collection, fields, signal) {
  const query = parseQuery(fields);
  const facets = await getJson(getCollectionPath(collection.name, "/facets"), {}, signal);
  const createSignal = createSignalFactory(signal);
  const saveQueryToHistory = () => pushHistory(buildQueryLink(collection.name, query));
  const renderAddControls = (label, variant) => [
    renderFileButton(label, addFiles, { multiple: true }, { variant, iconName: "plus" }),
    collection.reads_text && renderTextForm((text) => addExamples([{ text }])),
  ];
  const examplePanel = renderExamplePanel(
    collection,
    facets.complexity,
    query,
    { onChange, onView: saveQueryToHistory },
    renderAddControls("Add an example"),
  );
  const optionsPanel = renderSearchOptions(collection, facets, query, onChange);
  const results = h("section.results", { "aria-label": "Matches", tabindex: -1 }, renderLoadingState());
  const workspace = h("div.search", examplePanel, h("div.stack", optionsPanel, results));
  const container = h("div");

  function addExamples(added) {
    if (query.examples.length + added.length > MAX_EXAMPLE_COUNT) {
      return showErrorToast(new Error(`A search takes up to ${MAX_EXAMPLE_COUNT} examples.`));
    }
    query.examples.push(...added);
    onChange();
  }

  async function addFiles(files) {
    addExamples(
      await Promise.all(files.map(async (file) => ({ upload: await saveUpload(file), label: file.name }))),
    );
  }

  function onMark(name, negative) {
    const markedExample = { name, negative: negative || undefined };
    const existingExample = query.examples.find((example) => example.name === name);
    if (existingExample) Object.assign(existingExample, markedExample);
    addExamples(existingExample ? [] : [markedExample]);
  }

  function onChange() {
    query.page = 0;
    saveQueryToHistory();
    runSearch();
  }

  function onPage(page) {
    query.page = page;
    saveQueryToHistory();
    scrollTo(0, 0);
    runSearch();
  }

  async function runSearch() {
    const searchSignal = createSignal();
    examplePanel.update();
    if (!query.examples.length) {
      setChildren(results, renderLoadingState());
      setChildren(
        container,
        renderStartView(
          collection,
          renderAddControls("Choose images", "primary"),
          (name) => addExamples([{ name }]),
          searchSignal,
        ),
      );
      return;
    }
    if (container.firstChild !== workspace) {
      setChildren(container, workspace);
      scrollTo(0, 0);
      examplePanel.focus({ preventScroll: true });
    }
    optionsPanel.update();
    results.ariaBusy = true;
    const handlers = {
      onMark,
      onPage,
      onRetry: runSearch,
      onOpen: (name) => showDetails(collection.name, name, runSearch),
    };
    const renderFailure = (error) => ({ content: renderErrorState(error, runSearch) });
    const { content, reports } = await fetchResults(collection.name, query, searchSignal, handlers).catch(
      renderFailure,
    );
    if (searchSignal.aborted) return;
    if (results.contains(document.activeElement)) results.focus({ preventScroll: true });
    setChildren(results, content).ariaBusy = false;
    examplePanel.update(reports);
  }

  const onPaste = ({ clipboardData }) =>
    clipboardData.files.length && addFiles([...clipboardData.files]).catch(showErrorToast);
  addEventListener("paste", onPaste, { signal });
  runSearch();
  const dropOverlay = createDropTarget(
    "Drop to search with this",
    (transfer) => addFiles([...transfer.files]),
    signal,
  );
  return [h("h1.visually-hidden", "Search"), container, dropOverlay];
}
