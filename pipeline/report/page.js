// Draws the attention map of each card's selected word.
const VIEWBOX_SIZE = 1000; // QUANTIZATION_SCALE in gallery.py
const MAX_VISIBLE_BOXES = 3;
const MAX_CELL_OPACITY = 0.6; // unattended cells stay recognizable

function appendRect(svg, attributes) {
  const rect = document.createElementNS(svg.namespaceURI, "rect");
  for (const [name, value] of Object.entries(attributes)) rect.setAttribute(name, value);
  svg.append(rect);
}

// In both draw functions, `weights` are normalized to a maximum of 1.
function drawGridAttention(svg, weights, { grid: [rowCount, columnCount], crop }) {
  const [left, top, cropWidth, cropHeight] = crop.map((fraction) => VIEWBOX_SIZE * fraction);
  const width = cropWidth / columnCount;
  const height = cropHeight / rowCount;
  weights.forEach((weight, index) => {
    const x = left + width * (index % columnCount);
    const y = top + height * Math.floor(index / columnCount);
    const opacity = MAX_CELL_OPACITY * (1 - weight);
    appendRect(svg, { x, y, width, height, opacity, "shape-rendering": "crispEdges" });
  });
}

function drawRegionAttention(svg, weights, { boxes }) {
  appendRect(svg, { width: VIEWBOX_SIZE, height: VIEWBOX_SIZE, opacity: 0.35 });
  const sortedIndices = [...boxes.keys()].sort((a, b) => weights[a] - weights[b]);
  for (const index of sortedIndices.slice(-MAX_VISIBLE_BOXES)) {
    const [x, y, right, bottom] = boxes[index];
    const weight = weights[index];
    const size = { width: right - x, height: bottom - y };
    appendRect(svg, { class: "box", x, y, ...size, opacity: weight, "stroke-width": 1 + 2 * weight });
  }
}

const drawFunctionByStream = { grids: drawGridAttention, regions: drawRegionAttention };

function selectWord(card, imageData, button) {
  card.querySelector("[aria-current]").removeAttribute("aria-current");
  button.setAttribute("aria-current", "true");
  const { caption, word } = button.dataset;
  for (const svg of card.querySelectorAll("svg")) {
    svg.replaceChildren();
    const { stream } = svg.dataset;
    const weights = imageData.attention[caption][stream]?.[word] ?? [];
    const maxWeight = Math.max(...weights);
    if (maxWeight > 0) {
      drawFunctionByStream[stream](svg, weights.map((weight) => weight / maxWeight), imageData);
    }
  }
}

// Thumbnails are local files, which a clone or a copy of the page lacks.
window.addEventListener("load", () => {
  for (const image of document.querySelectorAll("img")) {
    if (image.naturalWidth > 0) continue;
    image.remove();
    document.getElementById("missing-images").hidden = false;
  }
});

for (const card of document.querySelectorAll("article")) {
  const imageData = JSON.parse(card.dataset.image);
  for (const button of card.querySelectorAll("button")) {
    button.onpointerenter = button.onfocus = button.onclick = () => selectWord(card, imageData, button);
  }
  selectWord(card, imageData, card.querySelector("[aria-current]"));
}
