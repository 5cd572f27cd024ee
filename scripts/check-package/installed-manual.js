// A program, run in a user's project: prints each link and import of the installed manual that does not work there.
import { writeFileSync } from 'node:fs'
import { resolve } from 'node:path'
import { pathToFileURL } from 'node:url'
import { findBrokenLinks, listImportStatements, listPages } from '../manual.js'

const root = resolve('node_modules/chainmesh')
let statementCount = 0

for (const page of listPages(root)) {
  for (const problem of findBrokenLinks(root, page)) console.log(problem)
  for (const statement of listImportStatements(root, page)) {
    const file = resolve(`manual-import-${statementCount++}.js`)
    writeFileSync(file, statement)
    await import(pathToFileURL(file)).catch(error => console.log(`${page}: ${statement} fails: ${error.message}`))
  }
}
if (statementCount === 0) console.log(`${root} has no manual`)
