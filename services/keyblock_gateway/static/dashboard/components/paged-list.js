// A list that grows by one page on each click of its button.

import { h } from "../core/dom.js";
import { renderButton } from "./controls.js";

/** `loadPage(cursor)` resolves to `{ items, cursor }`, whose items are elements for `list`. */
export async function renderPagedList(list, loadPage) {
  let cursor = null;
  const moreButton = renderButton("Show more", appendNextPage);
  async function appendNextPage() {
    const page = await loadPage(cursor);
    list.append(...page.items);
    cursor = page.cursor;
    moreButton.hidden = !cursor;
  }
  await appendNextPage();
  return h("div.paged", list, moreButton);
}
