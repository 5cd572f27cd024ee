/** The page is built only from elements and text nodes, so that a peer's text cannot inject markup. */

export type DomContent = Node | string

export function createElement<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className: string,
  ...content: DomContent[]
): HTMLElementTagNameMap[Tag] {
  const node = document.createElement(tag)
  if (className !== '') node.className = className
  node.append(...content)
  return node
}

export function getElement(id: string): HTMLElement {
  return document.getElementById(id)!
}

export function createSvgElement(tag: string, attributes: Record<string, string>): SVGElement {
  const node = document.createElementNS('http://www.w3.org/2000/svg', tag)
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value)
  return node
}

/** `pathData` is stroked on a grid of 24 by 24. */
export function createIcon(pathData: string): SVGElement {
  const icon = createSvgElement('svg', { class: 'icon', viewBox: '0 0 24 24', 'aria-hidden': 'true' })
  icon.append(createSvgElement('path', { d: pathData }))
  return icon
}

/** Keeps unchanged nodes, so that a text selection in them survives the update. */
export function setContent(id: string, ...content: Node[]): void {
  patchChildren(getElement(id), content)
}

/**
 * Like `setContent`, for a panel with values to copy. Its rows move and expire, so it is paused, and labelled so, while
 * the user selects or copies from it.
 */
export function setContentUnlessInUse(id: string, ...content: Node[]): void {
  const panel = getElement(id)
  const selection = getSelection()
  const hasSelection = selection?.type === 'Range' && selection.containsNode(panel, true)
  const isPaused = panel.hasChildNodes() && (hasSelection || panel.matches(':active, :has(button:focus-visible)'))
  panel.closest('.card')!.classList.toggle('paused', isPaused)
  if (!isPaused) patchChildren(panel, content)
}

function patchChildren(parent: Node, newChildren: Node[]): void {
  for (const [index, newChild] of newChildren.entries()) {
    const currentChild = parent.childNodes[index]
    if (currentChild === undefined) parent.appendChild(newChild)
    else if (currentChild.cloneNode().isEqualNode(newChild.cloneNode()))
      patchChildren(currentChild, Array.from(newChild.childNodes))
    else currentChild.replaceWith(newChild)
  }
  while (parent.childNodes.length > newChildren.length) parent.lastChild!.remove()
}

export function createNote(text: string): HTMLElement {
  return createElement('p', 'faint', text)
}

export function createDefinitionList(rows: Array<[name: string, value: DomContent]>): HTMLElement {
  return createElement(
    'dl',
    '',
    ...rows.flatMap(([name, value]) => [createElement('dt', '', name), createElement('dd', '', value)])
  )
}

export interface TableColumn<Row> {
  heading: string
  kind?: 'number' | 'prose' | 'wide'
  renderCell(row: Row): DomContent[]
}

export function createTable<Row>(rows: Row[], columns: Array<TableColumn<Row>>): HTMLElement {
  const createRow = (row: Row): HTMLElement =>
    createElement(
      'tr',
      '',
      ...columns.map(({ heading, kind = '', renderCell }) => {
        const node = createElement('td', kind, ...renderCell(row))
        node.dataset.heading = heading
        return node
      })
    )
  const headings = createElement(
    'tr',
    '',
    ...columns.map(({ heading, kind = '' }) => createElement('th', kind, heading))
  )
  return createElement(
    'table',
    '',
    createElement('thead', '', headings),
    createElement('tbody', '', ...rows.map(createRow))
  )
}
