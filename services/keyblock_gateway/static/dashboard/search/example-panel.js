// The panel with a query's examples and the overlay selector.

import { renderButton, renderSegmentedControl } from "../components/controls.js";
import { h, setChildren } from "../core/dom.js";
import { getMaxSurpriseBits } from "./block-overlays.js";
import { renderExampleCard } from "./example-card.js";

const VIEW_LABELS = { "": "Photo", surprise: "Surprise", keyblocks: "Keyblocks" };

function renderLegend(view, collection) {
  if (view === "keyblocks")
    return "Each block is replaced by a typical patch of its keyblock: all that the model sees.";
  if (view !== "surprise") return "Drag across an example to search by that part alone.";
  return [
    h("span.scale", "Expected", h("i"), `${getMaxSurpriseBits(collection)}+ bits`),
    "How surprising each block is in this collection.",
  ];
}

/** The element's `update(reports)` method renders `query.examples`; `reports` maps examples to their reports. */
export function renderExamplePanel(collection, bins, query, { onChange, onView }, addControls) {
  const cards = new Map();
  const [list, help] = [h("ul.examples"), h("p.legend.muted")];
  const selectView = (view) => {
    query.view = view;
    element.update();
    onView();
  };
  const removeAll = () => {
    query.examples = [];
    onChange();
  };
  const clearButton = renderButton("Clear", removeAll, { variant: "quiet" });
  const viewControl = renderSegmentedControl("Show examples as", VIEW_LABELS, query.view, selectView);
  const element = h(
    "section.example-panel",
    { "aria-label": "Examples", tabindex: -1 },
    h("div.row.add-controls", addControls, clearButton),
    viewControl,
    help,
    list,
  );

  element.update = (reports) => {
    for (const [example, card] of cards) {
      if (query.examples.includes(example)) continue;
      card.remove();
      cards.delete(example);
    }
    for (const example of query.examples) {
      const onRemove = () => {
        query.examples.splice(query.examples.indexOf(example), 1);
        element.focus({ preventScroll: true });
        onChange();
      };
      if (!cards.has(example)) {
        cards.set(
          example,
          list.appendChild(renderExampleCard(example, { collection, bins, onChange, onRemove })),
        );
      }
      cards.get(example).update(query.view, reports?.get(example));
    }
    setChildren(help, renderLegend(query.view, collection));
  };
  return element;
}
