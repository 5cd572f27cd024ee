// Reads the manual's Markdown under `root`, which is a checkout or an installed copy of the package.
import { existsSync, globSync, readFileSync } from 'node:fs'
import { basename, dirname, join, resolve } from 'node:path'
import Slugger from 'github-slugger'
import { marked } from 'marked'

const IMPORT_STATEMENT = /^import (?:\{[^}]*\} from |[^'{}\n]+ from )?'@?chainmesh\b[^']*'/gm
const ENTRY_POINT = /^@?chainmesh(?:\/[\w-]+)+$/

export function listPages(root) {
  return globSync(['README.md', 'examples/README.md', 'packages/*/README.md', 'docs/**/*.md'], { cwd: root }).sort()
}

export function readTokens(file, ...types) {
  const tokens = []
  marked.walkTokens(marked.lexer(readFileSync(file, 'utf8')), token => {
    if (types.includes(token.type)) tokens.push(token)
  })
  return tokens
}

function listAnchors(file) {
  const slugger = new Slugger()
  const toPlainText = token => token.tokens?.map(toPlainText).join('') ?? token.text
  return readTokens(file, 'heading').map(heading => slugger.slug(toPlainText(heading)))
}

export function findBrokenLinks(root, page) {
  const links = readTokens(join(root, page), 'link', 'image').filter(({ href }) => !URL.canParse(href))
  return links.flatMap(({ href }) => {
    const [path, anchor] = href.split('#').map(decodeURIComponent)
    const target = resolve(root, dirname(page), path || basename(page))
    if (!existsSync(target)) return `${page}: ${href} links to a missing file`
    const hasAnchor = anchor === undefined || !target.endsWith('.md') || listAnchors(target).includes(anchor)
    return hasAnchor ? [] : `${page}: ${href} links to a missing heading`
  })
}

/** A JavaScript statement for each import of Chainmesh in the page's code blocks, and each entry point in its text. */
export function listImportStatements(root, page) {
  return readTokens(join(root, page), 'code', 'codespan').flatMap(({ type, text }) => {
    if (type === 'codespan') return ENTRY_POINT.test(text) ? `import '${text}'` : []
    return (text.match(IMPORT_STATEMENT) ?? [])
      .filter(statement => !statement.startsWith('import type '))
      .map(statement => statement.replace(/\btype \w+,?/g, ''))
  })
}
