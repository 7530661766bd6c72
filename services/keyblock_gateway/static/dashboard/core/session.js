// The current user's access level.

import { getJson } from "./api.js";

export const session = { access: "none", token_required: false };

export const canWrite = () => session.access === "write";

export async function loadSession() {
  Object.assign(session, await getJson("/session"));
}
