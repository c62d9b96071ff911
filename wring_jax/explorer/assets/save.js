// Save the text that the server sent. A picture comes as SVG, and is drawn here so that it has the browser's fonts.
const [, name, text] = cb_obj.tags

function save(blob) {
  const link = Object.assign(document.createElement("a"), {href: URL.createObjectURL(blob), download: name})
  link.click()
  URL.revokeObjectURL(link.href)
}

// The server breaks lines without knowing those fonts, so one that is still too long is narrowed.
function fitted(svg) {
  const picture = new DOMParser().parseFromString(svg, "image/svg+xml")
  if (picture.querySelector("parsererror")) return ""
  const pen = document.createElement("canvas").getContext("2d")
  for (const line of picture.querySelectorAll("[data-room]")) {
    pen.font = `${line.getAttribute("font-size") ?? 13}px sans-serif`
    if (pen.measureText(line.textContent).width > line.dataset.room) {
      line.setAttribute("textLength", line.dataset.room)
      line.setAttribute("lengthAdjust", "spacingAndGlyphs")
    }
  }
  return new XMLSerializer().serializeToString(picture)
}

if (name.endsWith(".png")) {
  const image = new Image()
  image.onload = () => {
    const canvas = Object.assign(document.createElement("canvas"), {width: 2 * image.width, height: 2 * image.height})
    canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height)
    canvas.toBlob(save)
  }
  image.onerror = () => { cb_obj.text = failure }
  image.src = `data:image/svg+xml,${encodeURIComponent(fitted(text))}`
} else {
  save(new Blob([text], {type: "text/csv"}))
}
