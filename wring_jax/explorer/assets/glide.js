// Move what is drawn, and the axes, from where they are to the goal. A mark that is new starts in its place.
const key = (data, row) => `${data.marker[row]} ${data.color[row]} ${data.name[row]}`
const [message] = cb_obj.tags, goal = JSON.parse(message)
const from = drawn.data, to = goal.marks
const rows = new Map(Array.from(from.name, (_, row) => [key(from, row), row]))
const earlier = Array.from(to.name, (_, row) => rows.get(key(to, row)))
const ends = [x_range.start, x_range.end, y_range.start, y_range.end]
const duration = matchMedia("(prefers-reduced-motion: reduce)").matches ? 0 : milliseconds
const start = performance.now()

function step() {
  if (cb_obj.tags[0] !== message) return
  const time = duration ? Math.min((performance.now() - start) / duration, 1) : 1
  const share = time * time * (3 - 2 * time)
  const mix = (a, b) => (1 - share) * a + share * b
  const data = {...to}
  for (const name of ["x", "y", "label_x", "label_y"])
    data[name] = Array.from(to[name], (value, row) => mix(from[name][earlier[row]] ?? value, value))
  const [left, right, bottom, top] = ends.map((end, side) => mix(end, goal.ends[side]))
  x_range.setv({start: left, end: right})
  y_range.setv({start: bottom, end: top})
  drawn.data = data
  if (time < 1) requestAnimationFrame(step)
}
step()
