// A team shares its key, so the next person to enter it must find nothing of the last one's.

import { listed } from "./chat-list.js";
import { hasJobs } from "./jobs.js";
import { KEY } from "./keys.js";
import { clearRecords } from "./records.js";
import { reloadAt } from "./session.js";
import { THEME } from "./theme.js";

const WARNING = "Sign out? This browser will forget your chats and jobs for good.";

export async function signOut() {
  if ((listed().length || hasJobs()) && !confirm(WARNING)) return;
  await clearRecords();
  for (const storage of [sessionStorage, localStorage])
    for (const name of Object.keys(storage))
      if (name.startsWith("fanfold.") && ![KEY, THEME].includes(name)) storage.removeItem(name);
  // The key goes last, because the other tabs reload when it does.
  localStorage.removeItem(KEY);
  reloadAt("");
}

addEventListener("storage", (event) => event.key === KEY && !event.newValue && reloadAt(""));
// Back can bring a page out of the browser's cache, with what it showed before a sign-out.
addEventListener("pageshow", (event) => event.persisted && location.reload());
