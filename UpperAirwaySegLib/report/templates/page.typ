// The printed counterpart of report.css and result.css. It styles the element tree that pdf.py
// passes, and has no text of its own. Strings are data, so users' text is never parsed as markup.

#let navy = rgb("#12466b")
#let gray = rgb("#55636f")
#let pixel = 0.75pt
#let page-size = (width: 210mm, height: 297mm)
#let margin = 12mm

#let get-elements(node) = node.children.filter(child => type(child) != str)
#let find-all(node, tag) = get-elements(node).map(
  child => if child.tag == tag { child } else { find-all(child, tag) },
).flatten()
#let has-class(node, name) = name in node.attributes.at("class", default: "").split()
#let get-style(node, property) = {
  let found = node.attributes.at("style", default: "").match(regex(property + ": *([^;]+)"))
  if found != none { found.captures.first() }
}
#let small(body) = text(size: 7.5pt, fill: gray, body)

// Like CSS's "break-inside: avoid": content that fits on one page is not split.
#let keep-together(body) = layout(size => {
  let height = measure(body, width: size.width).height
  block(width: 100%, breakable: height > page-size.height - 3 * margin, body)
})

#let render-table(node, render-children) = {
  let rows = find-all(node, "tr").map(get-elements)
  if rows == () { return }
  let column-count = calc.max(..rows.map(array.len))
  let is-heading(cells) = cells.first().tag == "th"
  let render-row(cells) = {
    let stroke = (bottom: pixel + rgb(if is-heading(cells) { "#9aa7b2" } else { "#e3e8ed" }))
    let rendered = cells.map(cell => {
      let side = if has-class(cell, "number") or has-class(cell, "reason") { right } else { left }
      let body = render-children(cell)
      if is-heading(cells) {
        table.cell(align: side + bottom, stroke: stroke, small(strong(body)))
      } else {
        table.cell(align: side + horizon, stroke: stroke, text(size: 8.5pt, body))
      }
    })
    rendered.insert(1, table.cell(stroke: stroke, inset: 0pt)[])
    rendered + ([],) * (column-count - cells.len())
  }
  // An empty second column takes any spare width, so that no other column is ever squeezed out.
  block(table(
    columns: (auto, 1fr) + (auto,) * (column-count - 1),
    stroke: none,
    inset: (x: 1.5mm, y: 1.05mm),
    table.header(..rows.filter(is-heading).map(render-row).flatten()),
    ..rows.filter(cells => not is-heading(cells)).map(render-row).flatten(),
  ))
}

// parent is the enclosing element, by which some rules select.
#let render(node, parent) = {
  if type(node) == str {
    // Only markup spaces collapse at the edges of a block.
    if node.starts-with(" ") [ ]
    if node.trim(" ") != "" { text(node.trim(" ")) }
    if node.ends-with(" ") [ ]
    return
  }
  let render-children(element) = element.children.map(child => render(child, element)).join()
  let cells() = get-elements(node).map(child => render(child, node))
  let tag = node.tag
  if tag == "table" { return render-table(node, render-children) }
  if tag == "img" {
    let width = float(node.attributes.width) * pixel
    let source = bytes(node.attributes.src)
    return box(image(source, width: width, alt: node.attributes.at("aria-label")))
  }
  if tag == "header" {
    let (heading, details) = cells()
    let align = (bottom, bottom + right)
    let content = grid(columns: (1fr, auto), gutter: 6mm, align: align, heading, details)
    return block(stroke: (bottom: 2 * pixel + navy), inset: (bottom: 2mm), content)
  }
  if has-class(node, "tiles") {
    if get-elements(node) == () { return }
    let render-part(part) = if type(part) == str or part.tag == "b" {
      render(part, node)
    } else {
      block(spacing: 1.5mm, render(part, node))
    }
    let tiles = get-elements(node).map(tile => tile.children.map(render-part).join())
    let style = (gutter: 1.5mm, fill: rgb("#edf3f8"), inset: 2mm)
    return block(above: 3mm, grid(columns: (1fr,) * tiles.len(), ..style, ..tiles))
  }
  if has-class(node, "row") {
    let columns = (1fr,) * get-elements(node).len()
    return block(above: 5mm, keep-together(grid(columns: columns, gutter: 4mm, ..cells())))
  }
  if has-class(node, "figures") {
    // The weak space is the gap between two figures, and vanishes at the end of a line.
    return block(cells().map(box).join(h(5.5 * pixel, weak: true) + sym.zws))
  }
  if tag == "div" and has-class(parent, "notice") {
    return grid(columns: (1fr, 1fr), column-gutter: 3mm, row-gutter: 1.5mm, ..cells())
  }

  let body = render-children(node)
  if has-class(node, "warning") { body = text(fill: rgb("#9a4a00"), body) }
  if has-class(node, "swatch") {
    let style = (fill: rgb(get-style(node, "background")), stroke: 0.5pt + rgb("#0003"))
    box(width: 0.8em, height: 0.8em, radius: 1.5pt, baseline: 0.05em, ..style)
    h(0.4em)
  } else if has-class(node, "notice") {
    let is-coverage = has-class(node, "coverage")
    let fill = rgb(if is-coverage { "#f3f5f7" } else { "#fff6e8" })
    let stroke = (left: 3 * pixel + rgb(if is-coverage { "#9aa7b2" } else { "#d9821b" }))
    let style = (fill: fill, stroke: stroke, inset: (x: 3mm, y: 1.5mm))
    block(above: 3mm, width: 100%, ..style, text(size: 7.5pt, body))
  } else if has-class(node, "facts") {
    block(text(size: 7.5pt, body))
  } else if has-class(node, "finding") {
    block(above: 3.5mm, text(size: 12pt, fill: navy, strong(body)))
  } else if has-class(node, "legend") {
    block(small(body))
  } else if tag == "h1" {
    block(text(size: 17pt, fill: navy, strong(body)))
  } else if tag == "h2" {
    block(above: 5mm, below: 2mm, sticky: true, text(size: 10.5pt, fill: navy, strong(body)))
  } else if tag == "section" {
    block(above: 5mm, keep-together(body))
  } else if tag == "figure" {
    let width = get-style(node, "width")
    let width = if width == none { 100% } else { float(width.trim("px")) * pixel }
    block(width: width, breakable: false, body)
  } else if tag == "figcaption" {
    block(above: 1.2mm, below: 1mm, small(body))
  } else if tag == "footer" {
    let stroke = (top: pixel + rgb("#c5ced6"))
    block(above: 4mm, width: 100%, stroke: stroke, inset: (top: 1.5mm), small(body))
  } else if tag == "small" {
    small(body)
  } else if tag == "b" {
    strong(if has-class(parent, "tiles") { text(size: 14pt, fill: navy, body) } else { body })
  } else if tag == "br" {
    linebreak()
  } else if has-class(node, "title") {
    block(above: 2.5mm, text(size: 11pt, strong(body)))
  } else if tag == "span" {
    let is-legend-entry = has-class(parent, "legend") or get-style(node, "white-space") != none
    if is-legend-entry { box(body) + h(0.4em) } else { body }
  } else {
    block(body)
  }
}

#let root = json(bytes(sys.inputs.page))
#let body = find-all(root, "body").first()

#set document(title: find-all(root, "title").first().children.join(), date: none)
#set text(font: json(bytes(sys.inputs.fonts)), size: 9pt, fill: rgb("#1b2733"), lang: "en")
#set par(leading: 0.55em, spacing: 1.8mm)
#set block(spacing: 1.8mm)
// A case name may be longer than a line and have no spaces.
#show regex("\\S{24}"): word => word + sym.zws
#set page(
  ..page-size,
  margin: margin,
  footer: context align(right, small(counter(page).display("1 / 1", both: true))),
)
#render(body, root)
