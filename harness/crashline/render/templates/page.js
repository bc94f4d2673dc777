"use strict";

const cards = [...document.querySelectorAll(".finding")];
const [filter, words, kind, shown] = ["filter", "words", "kind", "shown"].map((id) =>
  document.getElementById(id),
);
let texts;

function narrow() {
  const wanted = words.value.toLowerCase().split(/\s+/).filter(Boolean);
  if (wanted.length) texts ??= cards.map((card) => card.textContent.toLowerCase());
  let count = 0;
  cards.forEach((card, number) => {
    const matches =
      (!kind.value || card.dataset.kind === kind.value) &&
      wanted.every((word) => texts[number].includes(word));
    card.hidden = !matches;
    count += matches;
  });
  shown.textContent = count < cards.length ? `${count} of ${cards.length}` : "";
}

function openLinked() {
  const card = document.getElementById(location.hash.slice(1));
  if (card instanceof HTMLDetailsElement) card.open = true;
}

if (filter) {
  filter.hidden = false;
  filter.addEventListener("input", narrow);
}
addEventListener("hashchange", openLinked);
openLinked();
