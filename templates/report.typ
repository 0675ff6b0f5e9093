// Everything shown comes from `report` as strings, which typst never reads as markup.
#let report = json(bytes(sys.inputs.report))
#let (ink, grey, rule, blue) = (rgb("#1f2933"), rgb("#56616d"), rgb("#d5dbe1"), rgb("#0b5c8e"))
#let render-muted(body) = text(size: 8.5pt, fill: grey, body)

// Zero-width spaces keep a long word from overflowing the page or its cell.
#let insert-breaks(string, max-length) = string.replace(regex("\\S{" + str(max-length) + ",}"), match => match.text.clusters().join("\u{200b}"))
// `value` is a string, or a serialized `RichText` whose parts are strings and column names.
#let get-parts(value) = if type(value) == str { (value,) } else { value.parts }
#let get-length(value) = get-parts(value).map(part => if type(part) == str { part.len() } else { part.text.len() }).sum()
#let render-text(value, max-length: 22) = for part in get-parts(value) {
  if type(part) == str { insert-breaks(part, max-length) } else { emph(insert-breaks(part.text, max-length)) }
}

#set document(title: report.title)
#set page(paper: "a4", margin: (x: 17mm, y: 19mm), footer: context render-muted[
  #report.footer #h(1fr) Page #counter(page).display("1 of 1", both: true)
])
#set text(font: ("Helvetica Neue", "Arial", "Liberation Sans", "DejaVu Sans"), size: 10pt, fill: ink, lang: "en")
#set par(spacing: 1.1em)
#show heading.where(level: 1): set block(above: 1.7em, below: 0.9em)
#show heading.where(level: 2): set text(size: 10.5pt)
#show heading.where(level: 2): set block(above: 1.4em, below: 0.8em)

#let render-code(line) = block(width: 100%, inset: 5pt, fill: white, stroke: 0.5pt + rule,
  text(font: "DejaVu Sans Mono", size: 8pt, render-text(line, max-length: 80)))

#let render-notice(item) = {
  let (border, fill) = (warning: ("#d55e00", "#fdf3ea"), error: ("#a32017", "#f9d9d6"), note: ("#a9b3bd", "#f4f6f8")).at(item.level)
  block(width: 100%, inset: 7pt, spacing: 8pt, breakable: false, fill: rgb(fill), stroke: (left: 3pt + rgb(border)), {
    if item.headline != "" { strong(upper(item.level.first()) + item.level.slice(1) + ": " + render-text(item.headline)) + " " }
    render-text(item.detail)
    if item.command != "" { render-code(item.command) }
  })
}

#let render-grid(item) = {
  // Any column past the `inline` ones holds sentences, which go under their row.
  let columns = item.columns.slice(0, item.inline)
  let styles = columns.map(column => column.at(1))
  let has-text-column = "text" in styles
  let render-cell(style, value) = if style == "number" { value } else if style == "name" { strong(render-text(value)) } else { render-text(value) }
  let get-max-length(index) = calc.max(0, ..item.rows.map(row => get-length(row.at(index))))
  let render-row(row) = {
    let notes = row.slice(item.inline).filter(note => note != "")
    // An empty cell that spans a row and its sentences keeps them on one page.
    (table.cell(rowspan: 1 + notes.len(), inset: 0pt, []),)
    styles.zip(row).map(pair => table.cell(..if notes != () { (stroke: (bottom: none)) }, render-cell(..pair)))
    notes.map(note => table.cell(colspan: item.inline, inset: (top: 2pt, bottom: 5pt), text(fill: grey, render-text(note))))
  }
  set text(size: if styles.len() > 6 { 7.5pt } else { 9pt })
  set table.cell(breakable: false)
  let is-long = item.rows.len() > 8 or item.rows.flatten().map(get-length).sum(default: 0) > 1200
  block(breakable: is-long, table(
    columns: (0pt,) + styles.enumerate().map(((index, style)) => {
      if style == "text" { calc.clamp(get-max-length(index), 30, 70) * 1fr }
      else if style == "name" and get-max-length(index) > 22 and has-text-column { 36mm }
      else if style == "label" and get-max-length(index) > 30 and styles.len() > 4 { 1fr }
      else if not has-text-column and (index == 0 or "name" not in styles) { 1fr } else { auto }
    }),
    align: (left,) + styles.map(style => if style == "number" { right } else { left }),
    stroke: (_, y) => (bottom: if y == 0 { 0.7pt + grey } else { 0.4pt + rule }),
    inset: (x: if styles.len() > 6 { 4pt } else { 7pt }, y: 4pt),
    table.header(table.cell(inset: 0pt, []), ..columns.map(column => text(fill: grey, weight: "bold", render-text(column.at(0), max-length: 14)))),
    ..item.rows.map(render-row).flatten(),
  ))
  if item.caption != "" { par(render-muted(render-text(item.caption))) }
}

#let render-figure(name) = {
  let plot = report.plots.at(name)
  image(bytes(plot.svg), format: "svg", alt: plot.alt, width: 100%)
  render-muted(render-text(plot.caption))
}

#let render-gallery(item) = for pair in item.plots.chunks(2) {
  block(breakable: false, grid(columns: (1fr, 1fr), gutter: 8mm, ..pair.map(render-figure)))
}

#let render-blocks(items) = for item in items {
  if item.kind == "paragraph" and item.text != "" {
    block(sticky: item.sticky, par(if item.quiet { render-muted(render-text(item.text, max-length: 80)) } else { render-text(item.text) }))
  }
  else if item.kind == "heading" { heading(level: 2, render-text(item.text)) }
  else if item.kind == "bullets" { list(..item.items.map(render-text)) }
  else if item.kind == "code" { block(sticky: item.sticky, render-code(item.text)) }
  else if item.kind == "notice" { render-notice(item) }
  else if item.kind == "grid" { render-grid(item) }
  else if item.kind == "gallery" { render-gallery(item) }
}

#par(text(size: 12pt, weight: "bold", fill: blue, render-text(report.title)))
#par(render-muted(render-text(report.subtitle)))
#render-blocks(report.alerts)
#block(above: 1.4em, below: 1.4em, text(size: 15pt, weight: "bold", render-text(report.headline)))
#let points = if report.points.len() > 0 { list(spacing: 1em, ..report.points.map(render-text)) }
#if report.chart == none { points } else { grid(columns: (1fr, 1fr), gutter: 6mm, align: horizon, render-figure(report.chart), points) }
#render-blocks(report.summary)
#for section in report.sections {
  heading(level: 1, render-text(section.title))
  render-blocks(section.blocks)
}
