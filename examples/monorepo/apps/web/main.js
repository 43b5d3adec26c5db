const get = async (path) => (await fetch(path)).json();
const form = document.querySelector("form");

async function showNotes() {
  const items = (await get("/api/notes")).map(({ text, words }) =>
    Object.assign(document.createElement("li"), { textContent: `${text} (words: ${words ?? "…"})` }),
  );
  document.querySelector("ul").replaceChildren(...items);
}

form.onsubmit = async (event) => {
  event.preventDefault();
  await fetch("/api/notes", { method: "POST", body: form.elements.text.value });
  form.reset();
  await showNotes();
};

document.querySelector("h1").textContent = (await get("/api/about")).title;
await showNotes();
