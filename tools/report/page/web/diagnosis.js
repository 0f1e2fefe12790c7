// The diagnosis is in the page as plain text. This makes its headings bold, and folds a long one.

function showDiagnosis() {
  const text = byId("diagnosis"),
    button = byId("unfold"),
    parts = document.createDocumentFragment();
  text.textContent
    .split(/^(\S.*)$/m)
    .forEach((part, i) => parts.append(i % 2 ? element("b", {}, part) : part));
  text.replaceChildren(parts);
  const fold = (folded) => {
    text.classList.toggle("folded", folded);
    button.textContent = folded ? "Show all" : "Show less";
    button.setAttribute("aria-expanded", !folded);
  };
  fold(true);
  button.hidden = text.scrollHeight <= text.clientHeight;
  fold(!button.hidden);
  button.addEventListener("click", () => fold(!text.classList.contains("folded")));
}
