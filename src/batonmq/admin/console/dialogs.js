// Every change is confirmed in a dialog, which stays open until the broker has made it durable.

import { post } from "./api.js";
import { h, show } from "./dom.js";
import { button, failure } from "./widgets.js";
import { bareName, count, counted } from "./words.js";

const TOAST_TIME = 6000;
let toastTimer;

export function openDialog(title, content, kind = "") {
  const dialog = h(
    `dialog.${kind}`,
    { "aria-label": title, onclose: () => dialog.remove() },
    h("h2", title),
    content,
  );
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** `act` is given the form's values and returns what to say. Resolves when the dialog closes. */
export function confirm({ title, text, fields, verb, danger, act }) {
  const trouble = h("div");
  const submit = h(`button.${danger ? "danger" : "primary"}`, verb);
  const form = h(
    "form",
    { onsubmit },
    text && h("p", text),
    fields,
    trouble,
    h(
      "div.actions",
      button("Cancel", () => dialog.close()),
      submit,
    ),
  );
  const dialog = openDialog(title, form);

  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      toast(await act(Object.fromEntries(new FormData(form))));
      dialog.close();
    } catch (error) {
      if (dialog.open) show(trouble, failure(error));
      else toast(`${title} It failed: ${error.message}.`);
      submit.disabled = false;
    }
  }
  return new Promise((resolve) => dialog.addEventListener("close", resolve));
}

function toast(text) {
  const place = document.querySelector("#toast");
  show(place, h("p", text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => show(place), TOAST_TIME);
}

const field = (label, tag, attributes) => h("label", h("span", label), h(tag, attributes));

export const send = (destination) =>
  confirm({
    title: "Send a message",
    verb: "Send",
    fields: [
      field("Destination", "input", {
        name: "destination",
        value: destination,
        required: true,
        placeholder: "orders, or topic://prices",
      }),
      field("Body", "textarea", { name: "body", rows: 6, autofocus: Boolean(destination) }),
      field("Properties, one name=value on each line", "textarea", { name: "properties", rows: 2 }),
      h(
        "label.check",
        h("input", { type: "checkbox", name: "persistent", checked: true }),
        "Persistent",
      ),
    ],
    act: async (form) => {
      const lines = form.properties.split(/\r?\n/).filter((line) => line.trim());
      const pairs = lines.map((line) => line.match(/^\s*([^=]+?)\s*=(.*)$/)?.slice(1));
      if (pairs.includes(undefined)) throw new Error("write each property as name=value");
      const given = {
        ...form,
        properties: Object.fromEntries(pairs),
        persistent: "persistent" in form,
      };
      return `Sent ${(await post("messages/send", given)).id}.`;
    },
  });

const CHANGES = {
  purge: { verb: "Purge", done: "Purged", danger: true, text: "What is purged is gone for good." },
  retry: {
    verb: "Retry",
    done: "Retried",
    text: "Each goes back to the destination it came from. From a topic, every subscriber gets it again.",
  },
  move: { verb: "Move", done: "Moved", text: "The queue is created if it does not exist." },
};

/** `chosen` is a destination, and perhaps a number, a selector or a text. */
export function change(action, chosen) {
  const { verb, done, danger, text } = CHANGES[action];
  const some = chosen.selector || chosen.text ? "every matching message" : "every message";
  return confirm({
    title: `${verb} ${chosen.number ? "this message" : some} of ${bareName(chosen.destination)}?`,
    text: `${text} Messages that a consumer holds are left alone.`,
    fields: action === "move" && field("To the queue", "input", { name: "to", required: true }),
    verb,
    danger,
    act: async (form) => {
      const outcome = await post(`messages/${action}`, { ...chosen, ...form });
      const skipped = outcome.skipped
        ? ` ${count(outcome.skipped)} were in use or had nowhere to go.`
        : "";
      return `${done} ${counted(outcome.count, "message")}.${skipped}`;
    },
  });
}
