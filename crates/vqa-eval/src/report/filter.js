"use strict";

const pictures = JSON.parse(document.getElementById("pictures").textContent);
for (const image of document.querySelectorAll("img[data-picture]")) {
  image.src = pictures[image.dataset.picture];
}

const form = document.getElementById("filter");
const cards = [...document.querySelectorAll("article")];

function applyFilter() {
  const { show, task, category, search } = Object.fromEntries(new FormData(form));
  const words = search.toLowerCase();
  for (const card of cards) {
    card.hidden = !(
      (!show || show.split(" ").some((state) => card.classList.contains(state))) &&
      (!task || card.dataset.task === task) &&
      (!category || card.dataset.category === category) &&
      (!words || card.textContent.toLowerCase().includes(words))
    );
  }
  form.elements.shown.value = `${cards.filter((card) => !card.hidden).length} of ${cards.length}`;
}

form.addEventListener("input", applyFilter);
form.addEventListener("submit", (event) => event.preventDefault());
window.addEventListener("pageshow", applyFilter);
applyFilter();
