// What viser's own controls cannot do: boxes that act only when they are left, an Esc that always
// works, and a word on a dead link. It runs once in the page, and outlives the panel.
(() => {
  const SILENT_MS = 3000;
  const REST_MS = 1000; // A control shows the arm again once it has been left alone this long.

  const send = (order) =>
    window.__viserMutable.sendMessage({
      type: "GuiUpdateMessage",
      uuid: window.so106Channel,
      updates: { value: JSON.stringify({ ...order, nonce: Math.random() }) },
    });

  addEventListener(
    "keydown",
    (event) => {
      if (event.key !== "Escape") return;
      send({ name: "stop" });
      if (event.target.dataset?.so106) event.target.dataset.cancelled = "yes";
      document.activeElement?.blur();
    },
    true,
  );

  // The arm may have moved on from where the handle is drawn, so a grab says where that is.
  addEventListener(
    "pointerdown",
    ({ target }) => {
      const drawn = window.__viserMutable.nodeRefFromName["/handle"]?.matrix.elements;
      if (drawn && target.tagName === "CANVAS") send({ name: "seen", columns: drawn });
    },
    true,
  );

  // A text box gives `change` on Enter or when it is left, and a slider gives `input` as it moves.
  for (const [kind, type] of [["change", "text"], ["input", "range"]]) {
    addEventListener(kind, ({ target }) => {
      if (!target.dataset?.so106 || target.type !== type || target.dataset.cancelled) return;
      send({ name: target.dataset.so106, text: target.value });
      target.dataset.touched = Date.now();
      if (type === "text") target.blur();
    });
  }
  addEventListener("focusin", ({ target }) => {
    if (!target.dataset?.so106) return;
    delete target.dataset.cancelled;
    if (target.type === "text") target.select();
  });

  const banner = document.body.appendChild(document.createElement("div"));
  banner.id = "so106-lost";
  banner.role = "alert";
  banner.hidden = true;
  banner.textContent =
    "The link to the arm is lost. Stop does not work from this page: use the power switch.";

  let beat, heard = Date.now(), looked = Date.now();
  setInterval(() => {
    const now = Date.now();
    const latest = window.__viserMutable?.nodeRefFromName["/heartbeat"]?.matrix.elements[12];
    if (latest !== beat) [beat, heard] = [latest, now];
    else if (now - looked > 1000 && banner.hidden) heard = now; // It was this tab that stood still.
    looked = now;
    banner.hidden = now - heard < SILENT_MS || document.hidden;

    const values = JSON.parse(document.getElementById("so106-status")?.dataset.values ?? "{}");
    for (const input of document.querySelectorAll("input[data-so106]")) {
      const inUse = input.matches(input.type === "text" ? ":focus" : ":active");
      const value = values[input.dataset.so106];
      if (value !== undefined && !inUse && !(now - input.dataset.touched < REST_MS)) {
        input.value = value;
      }
    }
  }, 100);

  document.head.appendChild(document.createElement("style")).textContent = `
    #so106-lost { position: fixed; inset: 0 0 auto; z-index: 9999; padding: 1em;
      background: #c92a2a; color: white; font: bold 1.1em sans-serif; text-align: center }
    .so106-controls { display: grid; gap: 0.35em 0.5em; align-items: center;
      font-size: 0.8em; margin: 0 0.9em 0.7em }
    .so106-controls input { width: 100%; min-width: 0; box-sizing: border-box; font: inherit }
    /* On a phone, viser lays its panel over the view. Give each a part of the screen instead. */
    body:has(div[style*="max-height: 60%"]) div:has(> div > canvas) { height: 50vh !important }
    div[style*="max-height: 60%"] { max-height: 50vh !important; width: 100% !important }
    div[style*="max-height: 60%"] div[style="width: 20em;"] { width: 100vw !important }`;
})();
